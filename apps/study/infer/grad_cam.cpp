#include "effnet/apps/study/infer/grad_cam.h"

#include <fmt/core.h>
#include "effnet/data/loader.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {

std::vector<report::HeatMap> grad_cam(const Model& model, std::span<const Image> pictures,
                                      std::span<const int> target_classes) {
  const int64_t count = std::ssize(pictures), classes = model.network->architecture().classes;
  if (std::ssize(target_classes) != count) throw Error("grad_cam() needs a class for each picture");
  // No logit depends on another picture, so the sum of the chosen ones has the gradients of them all.
  std::vector<float> chosen(count * classes);
  for (int64_t i = 0; i < count; ++i) {
    if (target_classes[i] < 0 || target_classes[i] >= classes)
      throw Error(fmt::format("the model has no class {}", target_classes[i]));
    chosen[i * classes + target_classes[i]] = 1;
  }

  Classifier& network = *model.network;
  network.eval();
  Head head = network.head().frozen_twin();  // only the maps are to get a gradient
  const Device device = head.parameters().at(0).device();
  Tensor maps = [&] {
    const NoGrad no_grad;
    return network.backbone()(to_input(pictures, model.preprocessing, device));
  }();

  sum(head(maps.set_requires_grad()) * Tensor::from({count, classes}, chosen).to(device)).backward();

  const Tensor weights = mean(maps.grad(), {.axes = {1, 2}, .keep = true});
  const std::vector<float> heat = relu(sum(weights * maps.detach(), {{3}})).values();
  const int height = static_cast<int>(maps.size(1)), width = static_cast<int>(maps.size(2));
  const int64_t cells = int64_t{height} * width;
  std::vector<report::HeatMap> each;
  for (auto first = heat.begin(); first != heat.end(); first += cells)
    each.push_back({height, width, {first, first + cells}});
  return each;
}

report::HeatMap grad_cam(const Model& model, const Image& picture, int target_class) {
  return grad_cam(model, std::span(&picture, 1), std::span(&target_class, 1))[0];
}

}  // namespace effnet
