#include "effnet/apps/study/grad_cam.h"

#include "effnet/data/loader.h"

namespace effnet {

report::HeatMap grad_cam(const Model& model, const Image& picture, int target_class) {
  Classifier& network = *model.network;
  network.eval();
  std::vector<Tensor> trained = network.head().parameters();
  const Device device = trained.at(0).device();
  Tensor maps = [&] {
    const NoGrad no_grad;
    return network.backbone()(to_input({&picture, 1}, model.preprocessing, device));
  }();

  // Only the maps are to get a gradient.
  std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  for (Tensor& parameter : trained) parameter.set_requires_grad(false);
  slice(network.head()(maps.set_requires_grad()), 1, target_class, target_class + 1).backward();
  for (Tensor& parameter : trained) parameter.set_requires_grad(true);

  const Tensor weights = mean(maps.grad(), {.axes = {1, 2}, .keep = true});
  return {static_cast<int>(maps.size(1)), static_cast<int>(maps.size(2)),
          relu(sum(weights * maps.detach(), {{3}})).values()};
}

}  // namespace effnet
