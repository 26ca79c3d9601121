#include "effnet/apps/study/explain/journey.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "effnet/apps/study/infer/grad_cam.h"
#include "effnet/apps/study/infer/image_classifier.h"
#include "effnet/data/image/resize.h"
#include "effnet/data/loader.h"
#include "effnet/layers/conv_head.h"
#include "effnet/layers/fused_mbconv.h"
#include "effnet/layers/stem.h"

namespace effnet::explain {
namespace {

// Of [1][side][side][channels], in rising order.
std::vector<int> liveliest_channels(const Tensor& x, size_t count = kShownChannels) {
  const Tensor centred = x - mean(x, {.axes = {1, 2}, .keep = true});
  const std::vector<float> variance = mean(centred * centred, {{1, 2}}).values();
  std::vector<int> channels(variance.size());
  std::iota(channels.begin(), channels.end(), 0);
  std::stable_sort(channels.begin(), channels.end(), [&](int a, int b) { return variance[a] > variance[b]; });
  channels.resize(std::min(channels.size(), count));
  std::sort(channels.begin(), channels.end());
  return channels;
}

Maps maps_of(const Tensor& x, const std::vector<int>& channels) {
  Maps maps{.side = static_cast<int>(x.size(-2)), .channels = channels};
  for (const int channel : channels) maps.values.push_back(slice(x, -1, channel, channel + 1).values());
  return maps;
}

Maps liveliest_maps(const Tensor& x) { return maps_of(x, liveliest_channels(x)); }

std::vector<Maps> three_sets_of_maps(const Tensor& x) {
  const std::vector<int> channels = liveliest_channels(x, 3 * kShownChannels);
  std::vector<Maps> sets;
  for (auto first = channels.begin(); first != channels.end(); first += std::ssize(sets.back().channels)) {
    sets.push_back(maps_of(x, {first, first + std::min<ptrdiff_t>(kShownChannels, channels.end() - first)}));
  }
  return sets;
}

Maps all_filters(const Tensor& weight) {
  Maps filters{.side = static_cast<int>(weight.size(1))};
  for (int f = 0; f < weight.size(0); ++f) {
    filters.channels.push_back(f);
    filters.values.push_back(slice(weight, 0, f, f + 1).values());
  }
  return filters;
}

double root_mean_square(const Tensor& x) {
  double sum = 0;
  for (const double value : x.values()) sum += value * value;
  return std::sqrt(sum / static_cast<double>(x.size()));
}

// Fused kernels never store what is to be shown, so this pass runs the plain ops.
void watch_forward_pass(Classifier& network, const Tensor& input, Journey& journey) {
  const NoGrad no_grad;
  const Fusion plain_ops(input.device(), false);
  Tensor expanded, filters, filtered, gated;
  std::vector<float> gates;
  const Watch watch([&](Module& module, const Tensor& x, const Tensor& y) {
    if (const auto* depthwise = dynamic_cast<DepthwiseConv2d*>(&module)) {
      expanded = x;
      filters = depthwise->weight();
    } else if (const auto* excite = dynamic_cast<SqueezeExcite*>(&module)) {
      filtered = x;
      gates = excite->gate(x).values();
    } else if (dynamic_cast<Conv2d*>(&module) != nullptr) {
      gated = x;  // a block's last convolution is the one that projects
    } else if (dynamic_cast<MBConv*>(&module) != nullptr) {
      const std::vector<int> channels = liveliest_channels(gated);
      journey.blocks.push_back({.expanded = maps_of(expanded, channels),
                                .filters = maps_of(filters, channels),
                                .filtered = maps_of(gates.empty() ? gated : filtered, channels),
                                .gates = std::exchange(gates, {}),
                                .output = liveliest_maps(y),
                                .output_size = root_mean_square(y)});
    } else if (const auto* fused = dynamic_cast<FusedMBConv*>(&module)) {
      journey.blocks.push_back({.expanded = fused->options().expansion > 1 ? liveliest_maps(gated) : Maps(),
                                .output = liveliest_maps(y),
                                .input = liveliest_maps(x),
                                .output_size = root_mean_square(y)});
    } else if (dynamic_cast<Stem*>(&module) != nullptr) {
      journey.stem_filters = all_filters(module.find_all<Conv2d>().at(0)->weight());
      journey.stem = three_sets_of_maps(y);
    } else if (dynamic_cast<ConvHead*>(&module) != nullptr) {
      journey.head = three_sets_of_maps(y);
    }
  });
  network.backbone()(input);
}

// Of a logit and not of the loss, which needs a label, and whose gradient vanishes when the model is sure.
void measure_gradients(Classifier& network, const Tensor& input, Journey& journey) {
  for (const Tensor& parameter : network.parameters()) parameter.grad_buffer().zero();
  slice(network(input), 1, journey.target, journey.target + 1).backward();

  const std::vector<Module*> blocks = network.backbone().blocks();
  for (size_t i = 0; i < journey.blocks.size(); ++i) {
    Module& block = *blocks.at(i + 1);  // after the stem
    const auto size_for = [](const auto* layer) { return root_mean_square(layer->weight().grad()); };
    const std::vector<Conv2d*> full = block.find_all<Conv2d>();
    const std::vector<DepthwiseConv2d*> depthwise = block.find_all<DepthwiseConv2d>();
    BlockVisit& visit = journey.blocks[i];
    if (full.size() > 1 || depthwise.empty()) visit.expand_gradient = size_for(full.front());
    if (!depthwise.empty()) visit.depthwise_gradient = size_for(depthwise.front());
    if (full.size() > 1 || !depthwise.empty()) visit.project_gradient = size_for(full.back());
  }
}

}  // namespace

Journey follow(const Model& model, const Image& image, std::optional<int> target) {
  Classifier& network = *model.network;
  const Device device = network.parameters().at(0).device();
  Journey journey{.picture = fit_to_input(image, model.preprocessing)};
  const Tensor input = to_input({&journey.picture, 1}, model.preprocessing, device);

  const std::vector<float>& p = journey.probabilities =
      network_classifier(model, device)->probabilities({&journey.picture, 1}).values();
  journey.has_findings = model.threshold.has_findings();
  journey.flagged = model.threshold.flagged(model.classes, p);
  journey.label = class_to_explain(p, journey.has_findings ? journey.flagged : std::vector<int>());
  journey.target = target.value_or(class_to_explain(p, journey.flagged));
  journey.evidence = grad_cam(model, journey.picture, journey.target);
  watch_forward_pass(network, input, journey);
  measure_gradients(network, input, journey);
  return journey;
}

}  // namespace effnet::explain
