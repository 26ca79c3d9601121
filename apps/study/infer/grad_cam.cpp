#include "effnet/apps/study/infer/grad_cam.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "effnet/apps/study/recipe/suggestion.h"
#include "effnet/data/dataset/dataset.h"
#include "effnet/data/loader.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

// Where a layer's cells lie along a side of the image: the first one's middle and the distance to the next, in pixels.
struct CellPlaces {
  double first = 0.5, step = 1;
};

struct FinerLayer {
  size_t block;  // among Backbone::blocks()
  CellPlaces places;
};

// Runs one image through plain ops, which tell their sizes, strides and padding.
std::optional<FinerLayer> finer_layer(Backbone& backbone, const Tensor& image) {
  const NoGrad no_grad;
  const Fusion plain_ops(image.device(), false);
  const std::vector<Module*> blocks = backbone.blocks();
  std::map<int64_t, CellPlaces> places_by_side{{image.size(1), {}}};
  std::optional<FinerLayer> found;
  const Watch ops([&](const TracedOp& op) {
    const kernels::Window& w = op.settings.window;
    if (w.out_height == w.height) return;
    const CellPlaces in = places_by_side[w.height];
    const double middle_tap = (w.kernel_height - 1) / 2.0 - w.pad_top;
    places_by_side.try_emplace(w.out_height, CellPlaces{in.first + in.step * middle_tap, in.step * w.stride});
  });
  const Watch modules([&](Module& module, const Tensor& /*input*/, const Tensor& output) {
    const size_t block = std::ranges::find(blocks, &module) - blocks.begin();
    if (block < blocks.size() && output.size(1) >= kLeastHeatMapSide)
      found = FinerLayer{block, places_by_side[output.size(1)]};
  });
  backbone(image);
  return found;
}

// Padding puts a layer's cells up to half a cell off an even grid over the image, which is enough to miss a nodule.
// This matrix interpolates between them to find the values on that grid.
Tensor onto_even_grid(const CellPlaces& places, int cells, int pixels) {
  std::vector<float> weights(size_t{1} * cells * cells);
  for (int to = 0; to < cells; ++to) {
    const double from = std::clamp(((to + 0.5) * pixels / cells - places.first) / places.step, 0.0, cells - 1.0);
    for (int cell = 0; cell < cells; ++cell) weights[to * cells + cell] = std::max(0.0, 1 - std::abs(from - cell));
  }
  return Tensor::from({cells, cells}, weights);
}

// Nearly every cell has some products above zero, and this takes that haze away.
void subtract_median(std::vector<float>& values) {
  std::vector<float> sorted = values;
  std::erase_if(sorted, [](float value) { return std::isnan(value); });
  if (sorted.empty()) return;
  std::ranges::sort(sorted);
  for (float& value : values) value = std::max(0.F, value - sorted[sorted.size() / 2]);
}

std::vector<report::HeatMap> each_heat_map(const Tensor& heat) {
  const std::vector<float> values = heat.values();
  const int height = static_cast<int>(heat.size(1)), width = static_cast<int>(heat.size(2));
  const int64_t cells = int64_t{height} * width;
  std::vector<report::HeatMap> each;
  for (auto first = values.begin(); first != values.end(); first += cells)
    each.push_back({height, width, {first, first + cells}});
  return each;
}

// No logit depends on another image, so the sum of the `chosen` ones has the gradients of them all.
std::vector<report::HeatMap> heat_of_last_layer(Classifier& network, const Tensor& images, const Tensor& chosen) {
  Head head = network.head().frozen_twin();  // only the maps are to get a gradient
  Tensor maps = [&] {
    const NoGrad no_grad;
    return network.backbone()(images);
  }();
  sum(head(maps.set_requires_grad()) * chosen).backward();
  const Tensor weights = mean(maps.grad(), {.axes = {1, 2}, .keep = true});
  return each_heat_map(relu(sum(weights * maps.detach(), {{3}})));
}

std::vector<report::HeatMap> heat_of_finer_layer(const Classifier& network, const FinerLayer& layer,
                                                 const Tensor& images, const Tensor& chosen) {
  // A frozen twin with the same values records nothing until the block's output asks for a gradient.
  const std::unique_ptr<Classifier> twin = unset_network(network.architecture());
  const std::vector<Parameter> values = network.tensors();
  for (size_t i = 0; Parameter & shared : twin->tensors()) shared.tensor.rebind(values[i++].tensor);
  twin->freeze();
  const Module* const block = twin->backbone().blocks().at(layer.block);
  const Device device = images.device();
  const Fusion fusion(device, device.is_host() && device.fuses());  // a card's fused kernels keep only 16 bits
  Tensor maps;
  const Watch watch([&](Module& module, const Tensor& /*input*/, const Tensor& output) {
    if (&module == block) (maps = output).set_requires_grad();
  });
  sum((*twin)(images)*chosen).backward();

  std::vector<report::HeatMap> each = each_heat_map(sum(relu(maps.grad() * maps.detach()), {{3}}));
  const int side = each.front().height;
  const Tensor even = onto_even_grid(layer.places, side, static_cast<int>(images.size(1)));
  for (report::HeatMap& map : each) {
    map.values = matmul(matmul(even, Tensor::from({side, side}, map.values)), even, {.b = true}).values();
    subtract_median(map.values);
  }
  return each;
}

}  // namespace

std::vector<report::HeatMap> grad_cam(const Model& model, std::span<const Image> pictures,
                                      std::span<const int> target_classes) {
  const int64_t count = std::ssize(pictures), classes = model.network->architecture().classes;
  if (std::ssize(target_classes) != count) throw Error("grad_cam() needs a class for each picture");
  if (count == 0) return {};
  std::vector<float> is_target(count * classes);
  for (int64_t i = 0; i < count; ++i) {
    if (target_classes[i] < 0 || target_classes[i] >= classes)
      throw Error(fmt::format("the model has no class {}", target_classes[i]));
    is_target[i * classes + target_classes[i]] = 1;
  }

  Classifier& network = *model.network;
  network.eval();
  const Device device = network.head().parameters().at(0).device();
  const Tensor images = to_input(pictures, model.preprocessing, device);
  const Tensor chosen = Tensor::from({count, classes}, is_target).to(device);
  if (network.backbone().map_size(model.preprocessing.size) < kLeastHeatMapSide) {
    if (const std::optional<FinerLayer> layer = finer_layer(network.backbone(), slice(images, 0, 0, 1)))
      return heat_of_finer_layer(network, *layer, images, chosen);
  }
  return heat_of_last_layer(network, images, chosen);
}

report::HeatMap grad_cam(const Model& model, const Image& picture, int target_class) {
  return grad_cam(model, std::span(&picture, 1), std::span(&target_class, 1))[0];
}

int class_to_explain(std::span<const float> probabilities, std::span<const int> flagged) {
  if (!flagged.empty()) return std::ranges::max(flagged, {}, [&](int k) { return probabilities[k]; });
  return static_cast<int>(std::ranges::max_element(probabilities) - probabilities.begin());
}

int heat_map_class(const std::vector<std::string>& classes, const std::string& name) {
  const int place = find_class(classes, name);
  if (place >= 0) return place;
  throw UsageError(
      fmt::format("--heatmap-of names {}, which is not {}", name, list_of_choices({classes.begin(), classes.end()})));
}

}  // namespace effnet
