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

// The fewest cells along a side: of a last layer that serves alone, and of a block that sharpens one.
constexpr int kLeastLastSide = 8, kLeastFinerSide = 7;

// Where a layer's cells lie along a side of the image: the first one's middle and the distance to the next, in pixels.
struct CellPlaces {
  double first = 0.5, step = 1;
};

struct FinerLayer {
  size_t block;                    // among Backbone::blocks()
  CellPlaces places, last_places;  // its own, and the last layer's
};

// Runs one image through plain ops, which tell their sizes, strides and padding.
std::optional<FinerLayer> finer_layer(Backbone& backbone, const Tensor& image) {
  const NoGrad no_grad;
  const Fusion plain_ops(image.device(), false);
  const std::vector<Module*> blocks = backbone.blocks();
  std::map<int64_t, CellPlaces> places_by_side{{image.size(1), {}}};
  const int last_side = backbone.map_size(static_cast<int>(image.size(1)));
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
    if (block < blocks.size() && output.size(1) >= std::max(kLeastFinerSide, last_side + 1))
      found = FinerLayer{block, places_by_side[output.size(1)]};
  });
  backbone(image);
  if (found) found->last_places = places_by_side[last_side];
  return found;
}

// Padding puts a layer's cells up to half a cell off an even grid over the image, which is enough to miss a nodule.
// This interpolates between them to find the values on such a grid, of `side` x `side`.
std::vector<float> on_even_grid(const report::HeatMap& map, const CellPlaces& places, int side, int64_t pixels) {
  const int cells = map.width;
  std::vector<float> weights(size_t{1} * side * cells);
  for (int to = 0; to < side; ++to) {
    const double from = std::clamp(((to + 0.5) * pixels / side - places.first) / places.step, 0.0, cells - 1.0);
    for (int cell = 0; cell < cells; ++cell) weights[to * cells + cell] = std::max(0.0, 1 - std::abs(from - cell));
  }
  const Tensor along_side = Tensor::from({side, cells}, weights);
  return matmul(matmul(along_side, Tensor::from({cells, cells}, map.values)), along_side, {.b = true}).values();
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

std::vector<report::HeatMap> heat_of_finer_layer(const Classifier& network, size_t block_number, const Tensor& images,
                                                 const Tensor& chosen) {
  // A frozen twin with the same values records nothing until the block's output asks for a gradient.
  const std::unique_ptr<Classifier> twin = unset_network(network.architecture());
  const std::vector<Parameter> values = network.tensors();
  for (size_t i = 0; Parameter & shared : twin->tensors()) shared.tensor.rebind(values[i++].tensor);
  twin->freeze();
  const Module* const block = twin->backbone().blocks().at(block_number);
  const Device device = images.device();
  const Fusion fusion(device, device.is_host() && device.fuses());  // a card's fused kernels keep only 16 bits
  Tensor maps;
  const Watch watch([&](Module& module, const Tensor& /*input*/, const Tensor& output) {
    if (&module == block) (maps = output).set_requires_grad();
  });
  constexpr int64_t kMostImages = 16;  // as a backward pass keeps far more than the inference that sized the batch
  std::vector<report::HeatMap> each;
  for (int64_t first = 0; first < images.size(0); first += kMostImages) {
    const auto part_of = [&](const Tensor& all) {
      return slice(all, 0, first, std::min(first + kMostImages, all.size(0)));
    };
    sum((*twin)(part_of(images)) * part_of(chosen)).backward();
    std::ranges::move(each_heat_map(sum(relu(maps.grad() * maps.detach()), {{3}})), std::back_inserter(each));
  }
  return each;
}

report::HeatMap sharpened(const report::HeatMap& last, report::HeatMap fine, const FinerLayer& layer, int64_t pixels) {
  fine.values = on_even_grid(fine, layer.places, fine.width, pixels);
  subtract_median(fine.values);
  const std::vector<float> coarse = on_even_grid(last, layer.last_places, fine.width, pixels);
  const float peak = std::ranges::max(coarse);
  for (size_t i = 0; i < coarse.size(); ++i) fine.values[i] *= peak > 0 ? std::pow(coarse[i] / peak, 0.25F) : 0;
  return fine;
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
  std::vector<report::HeatMap> maps = heat_of_last_layer(network, images, chosen);
  if (maps[0].width >= kLeastLastSide) return maps;
  const std::optional<FinerLayer> layer = finer_layer(network.backbone(), slice(images, 0, 0, 1));
  if (!layer) return maps;
  const std::vector<report::HeatMap> fine = heat_of_finer_layer(network, layer->block, images, chosen);
  for (int64_t i = 0; i < count; ++i) maps[i] = sharpened(maps[i], fine[i], *layer, images.size(1));
  return maps;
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
