#include "effnet/apps/study/explain/subject.h"

#include <fmt/core.h>

#include "effnet/apps/study/recipe/settings.h"
#include "effnet/data/image/image.h"
#include "effnet/models/backbones/efficientnet.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/models/weights/imagenet_classes.h"

namespace effnet::explain {
namespace {

Architecture scaled_backbone(const KnownBackbone& known, const Request& request) {
  const Recipe& recipe = request.recipe;
  Architecture architecture{.backbone = known.name, .size = recipe.size, .classes = kImageNetClasses};
  if (recipe.width > 0) architecture.width = recipe.width;
  if (recipe.depth > 0) architecture.depth = recipe.depth;
  if (!request.phi) return architecture;

  constexpr double kLeastPhi = -10, kMostPhi = 12;
  if (!(*request.phi >= kLeastPhi && *request.phi <= kMostPhi)) {
    throw UsageError(fmt::format("--phi is {:g}, and must be from {:g} to {:g}", *request.phi, kLeastPhi, kMostPhi));
  }
  if (!known.family || known.depth != 1) {
    throw UsageError(fmt::format("--phi scales B0. Name {} in place of {}", kDefaultBackbone, known.name));
  }
  if (recipe.width > 0 || recipe.depth > 0 || recipe.size > 0) {
    throw UsageError("--phi sets the width, depth and size together. Leave out either it or those");
  }
  const Scaling scaling = compound_scaling(*request.phi);
  return {.backbone = known.name,
          .width = scaling.width,
          .depth = scaling.depth,
          .size = scaling.size,
          .classes = kImageNetClasses};
}

void require_blocks(const KnownBackbone& known) {
  if (known.family) return;
  throw UsageError(
      fmt::format("the page follows an image through MBConv blocks, and {} has none. Leave the image out for a table "
                  "of its layers, or see `effnet predict --heatmaps` for Grad-CAM",
                  known.name));
}

}  // namespace

Subject open_subject(const Request& request, Device device, Monitor& monitor) {
  const Recipe& recipe = request.recipe;
  const std::string source = !request.source.empty() ? request.source
                             : !recipe.model.empty() ? recipe.model
                                                     : kDefaultBackbone;
  std::error_code unknown;
  if (std::filesystem::is_regular_file(source, unknown) && looks_like_image(source)) {
    throw UsageError(fmt::format("name a model before the image: effnet explain {} {}", kDefaultBackbone, source));
  }
  const KnownBackbone* named = std::filesystem::exists(source, unknown) ? nullptr : find_backbone(source);
  if (named != nullptr && !recipe.model.empty() && recipe.model != source) {
    throw UsageError(fmt::format("both {} and --model {} name the backbone. Leave one out", source, recipe.model));
  }
  if (named != nullptr && !request.follows_image) return {scaled_backbone(*named, request)};

  if (request.phi || recipe.width > 0 || recipe.depth > 0) {
    throw UsageError(
        fmt::format("weights fit only their own width and depth. To scale a network, give a backbone's name "
                    "and no image: effnet explain {} --phi 2",
                    kDefaultBackbone));
  }
  if (named != nullptr) require_blocks(*named);  // before any download
  Model model = stored_model(source, recipe, device, monitor);
  Architecture architecture = model.network->architecture();
  if (request.follows_image) require_blocks(known_backbone(architecture.backbone));
  if (recipe.size > 0 && recipe.size != architecture.size) {
    if (architecture.head.pooling == HeadConfig::Pooling::window) {
      throw UsageError(
          fmt::format("the head of {} fits only images of {} pixels. Leave out --size", source, architecture.size));
    }
    architecture.size = model.preprocessing.size = recipe.size;
  }
  return {architecture, std::move(model)};
}

}  // namespace effnet::explain
