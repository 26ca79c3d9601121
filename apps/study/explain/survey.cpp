#include "effnet/apps/study/explain/survey.h"

#include <fmt/core.h>

#include <map>
#include <tuple>

#include "effnet/apps/study/explain/layer_timer.h"
#include "effnet/layers/conv_head.h"
#include "effnet/layers/conv_norm.h"
#include "effnet/layers/fused/fused_block.h"
#include "effnet/layers/fused_mbconv.h"
#include "effnet/layers/stem.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/models/classifier.h"

namespace effnet::explain {
namespace {

Shape without_batch(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

Shape with_batch(int batch, Shape shape) {
  shape.insert(shape.begin(), batch);
  return shape;
}

std::string convolution_text(const kernels::Window& w) {
  const std::string kernel = w.kernel_height == w.kernel_width ? std::to_string(w.kernel_width)
                                                               : fmt::format("{}x{}", w.kernel_height, w.kernel_width);
  return fmt::format("k{} s{}", kernel, w.stride);
}

int64_t block_multiply_adds(const kernels::BlockShape& block) {
  const kernels::Window& w = block.depthwise;
  const int64_t expand = block.expands ? w.input().size() * block.in_channels : 0;
  const int64_t depthwise = w.output().size() * w.taps(), project = w.output().size() * block.out_channels;
  return expand + depthwise + int64_t{2} * w.channels * block.squeezed + project;
}

class Surveyor {
 public:
  Surveyor(Classifier& network, const SurveyOptions& options) : network_(network), options_(options) {
    const Device device = options.device;
    kernels::FusedKernels* fused = device.backend().fused();
    kernels::FoldedKernels* folded = device.backend().folded();
    if (fused != nullptr)
      fused_type_ = options.job == Job::train ? fused->activation_type() : folded->activation_type();
    const int least = options.job == Job::train ? 2 : 1;  // batch norm needs two values, and a map may be one pixel
    const int batch = options.batch_size > 0 ? options.batch_size : device.is_host() ? least : 32;
    survey_ = {.architecture = network.architecture(),
               .job = options.job,
               .timed_batch = options.timed ? batch : 0,
               .device = device.description(),
               .fused_value_bytes = static_cast<int>(size_of(fused_type_)),
               .by_blocks = !network.find_all<Stem>().empty()};
    network.visit([&](const std::string& name, Module& module) { names_[&module] = name; });
  }

  Survey run() {
    const int size = survey_.architecture.size;
    if (survey_.by_blocks) {
      const std::vector<Module*> blocks = network_.backbone().blocks();
      add_stem({size, size, 3}, dynamic_cast<MBConv*>(blocks.at(1)));
      for (Module* block : blocks) {
        if (auto* usual = dynamic_cast<MBConv*>(block)) add_block(*usual);
        if (auto* fused = dynamic_cast<FusedMBConv*>(block)) add_block(*fused);
      }
      add_head();
      add_classifier();
    } else {
      add_plain_layers({1, size, size, 3});
    }
    if (options_.timed) time_layers();
    return std::move(survey_);
  }

 private:
  // Of the latest layer, for one image.
  Shape latest_output() const { return with_batch(1, survey_.layers.back().output); }

  // A layer without fused traffic has no fused form.
  void add(Layer layer, Traffic traffic, TimedLayer timed) {
    layer.cost.unfused_bytes = traffic.unfused * static_cast<int64_t>(sizeof(float));
    layer.cost.bytes = traffic.fused > 0 ? traffic.fused * survey_.fused_value_bytes : layer.cost.unfused_bytes;
    timed.input = with_batch(survey_.timed_batch, timed.input.empty() ? layer.input : timed.input);
    survey_.layers.push_back(std::move(layer));
    timed_.push_back(std::move(timed));
  }

  static Layer convolution_layer(const std::string& name, const Module& whole, const kernels::Window& w) {
    return {.name = name,
            .operation = "conv " + convolution_text(w),
            .input = {w.height, w.width, w.channels},
            .output = without_batch(output_shape(w)),
            .cost = {whole.parameter_count(), w.output().size() * w.taps() * w.channels}};
  }

  // Whether the device has fused or folded kernels for the block, as the job needs.
  bool has_kernels(const kernels::BlockShape& block) const {
    kernels::Backend& backend = options_.device.backend();
    if (options_.job == Job::train) return backend.fused() != nullptr && backend.fused()->accepts_block(block);
    return backend.folded() != nullptr && backend.folded()->accepts_block(block);
  }

  // In training the stem and a first MBConv may be one node, so that block's time includes the stem's.
  void add_stem(const Shape& image, const MBConv* first) {
    Stem& stem = *network_.find_all<Stem>().at(0);
    const kernels::Window w = stem.find_all<Conv2d>().at(0)->window(with_batch(1, image));
    TimedLayer timed{.input_needs_grad = false};
    if (options_.job == Job::infer || first == nullptr) timed.run = std::ref(stem);
    Traffic traffic = stem_traffic(options_.job, w.input().size(), w.output().size());
    if (options_.job == Job::train && (first == nullptr || !stem.joins(*first))) traffic.fused = 0;
    add(convolution_layer("stem", stem, w), traffic, timed);
  }

  // All but its shape, its output and its multiply-adds.
  template <class Block>
  Layer block_layer(const Block& block, const char* kind, const kernels::Window& w) const {
    const std::string& name = names_.at(&block);
    const Activation activation = block.options().activation;
    return {.name = name,
            .stage = name.substr(0, name.rfind('.')),
            .operation = fmt::format("{}{} {}{}", kind, block.options().expansion, convolution_text(w),
                                     activation == Activation::silu ? "" : ", " + to_string(activation)),
            .input = survey_.layers.back().output,
            .output = {w.out_height, w.out_width, block.options().out},
            .cost = {block.parameter_count()},
            .activation = activation};
  }

  void add_block(MBConv& block) {
    const kernels::BlockShape shape = block.shape_for(latest_output());
    TimedLayer timed{.run = std::ref(block), .input_type = fused_type_};
    if (options_.job == Job::train && survey_.layers.size() == 1) {
      Stem* stem = network_.find_all<Stem>().at(0);
      timed = {.run = [stem, &block](const Tensor& images) { return stem->forward_through(block, images); },
               .input = survey_.layers[0].input,
               .input_needs_grad = false};
    }
    Traffic traffic = block_traffic(options_.job, shape);
    if (!has_kernels(shape)) traffic.fused = 0;
    Layer layer = block_layer(block, "MBConv", shape.depthwise);
    if (shape.squeezed == 0) layer.operation += ", no SE";
    layer.cost.multiply_adds = block_multiply_adds(shape);
    layer.block = shape;
    add(layer, traffic, timed);
  }

  void add_block(FusedMBConv& block) {
    const std::vector<Conv2d*> convolutions = block.find_all<Conv2d>();
    const kernels::Window w = convolutions.at(0)->window(latest_output());
    const FusedMBConvShape shape{w, block.options().out, convolutions.size() > 1, block.has_skip()};
    Layer layer = block_layer(block, "Fused-MBConv", w);
    layer.cost.multiply_adds = w.output().size() * (w.taps() * w.channels + (shape.projects ? shape.out_channels : 0));
    layer.fused_mbconv = shape;
    add(layer, block_traffic(options_.job, shape), {.run = std::ref(block), .input_type = fused_type_});
  }

  void add_head() {
    ConvHead& wide = *network_.find_all<ConvHead>().at(0);
    Head& head = network_.head();
    const kernels::Window w = wide.find_all<Conv2d>().at(0)->window(latest_output());
    const bool pools_mean = survey_.architecture.head.pooling == HeadConfig::Pooling::average;
    const auto pooled = [&wide, &head, pools_mean](const Tensor& x) {
      return pools_mean ? wide.pooled(x) : head.pool(wide(x));
    };
    Traffic traffic = head_traffic(options_.job, w.input().size(), w.output().size());
    if (!pools_mean) traffic.fused = 0;
    Layer layer = convolution_layer("head", wide, w);
    layer.operation = "conv k1, pool";
    add(layer, traffic, {.run = pooled, .input_type = fused_type_});
  }

  void add_classifier() {
    Head& head = network_.head();
    const std::vector<Linear*> dense = head.find_all<Linear>();
    Layer layer{.name = "classifier",
                .operation = "dense",
                .input = {dense.at(0)->weight().size(1)},
                .output = {survey_.architecture.classes},
                .cost = {head.parameter_count()}};
    int64_t traffic = 0;
    for (const Linear* linear : dense) {
      layer.cost.multiply_adds += linear->weight().size();
      traffic += convolution_traffic(options_.job, linear->weight().size(1), linear->weight().size(0));
    }
    add(layer, {traffic}, {.run = [&head](const Tensor& x) { return head.from_pooled(x); }});
  }

  // Any other network is run once, to see which layers it calls on what.
  void add_plain_layers(const Shape& image) {
    std::map<const Module*, Module*> with_norm;  // of each convolution
    for (ConvNorm* whole : network_.find_all<ConvNorm>()) with_norm[whole->find_all<Conv2d>().at(0)] = whole;
    const NoGrad no_grad;
    const Fusion plain_ops(Device::cpu(), false);
    const Watch watch([&](Module& module, const Tensor& x, const Tensor& y) {
      Layer layer;
      if (const auto* conv = dynamic_cast<Conv2d*>(&module)) {
        layer = convolution_layer(names_.at(conv), *conv, conv->window(x.shape()));
      } else if (const auto* dense = dynamic_cast<Linear*>(&module)) {
        layer = {.name = names_.at(dense),
                 .operation = "dense",
                 .input = without_batch(x.shape()),
                 .output = without_batch(y.shape()),
                 .cost = {dense->parameter_count(), dense->weight().size()}};
      } else {
        if (dynamic_cast<BatchNorm*>(&module) != nullptr)
          survey_.layers.back().cost.parameters += module.parameter_count();
        return;
      }
      add(layer, {convolution_traffic(options_.job, x.size(), y.size())},
          {.run = std::ref(with_norm.contains(&module) ? *with_norm[&module] : module),
           .input_needs_grad = !survey_.layers.empty()});
    });
    network_.eval();
    network_(Tensor::zeros(image));
  }

  void time_layers() {
    const Device device = options_.device;
    network_.to(device);
    network_.train(options_.job == Job::train);
    const auto ms_an_image = [&](TimedLayer timed, bool fused) {
      const Fusion fusion(device, fused);
      if (!fused) timed.input_type = DType::f32;
      return timed.run ? time_layer_ms(timed, options_.job, device) / survey_.timed_batch : 0;
    };
    std::vector<Layer>& layers = survey_.layers;
    for (size_t i = 0; i < layers.size(); ++i) {
      Cost& cost = layers[i].cost;
      const auto form_of = [](const Layer& layer) {
        return std::tie(layer.block, layer.fused_mbconv, layer.activation);
      };
      const bool repeats = !layers[i].stage.empty() && form_of(layers[i]) == form_of(layers[i - 1]);
      const bool has_fused_form = cost.bytes != cost.unfused_bytes;
      cost.ms = repeats ? layers[i - 1].cost.ms : ms_an_image(timed_[i], has_fused_form || !survey_.by_blocks);
      cost.unfused_ms = repeats          ? layers[i - 1].cost.unfused_ms
                        : has_fused_form ? ms_an_image(timed_[i], false)
                                         : cost.ms;
      if (options_.progress) options_.progress(static_cast<int64_t>(i) + 1, std::ssize(layers));
    }
  }

  Classifier& network_;
  const SurveyOptions& options_;
  DType fused_type_ = DType::f32;
  std::map<const Module*, std::string> names_;
  Survey survey_;
  std::vector<TimedLayer> timed_;  // one for each layer
};

}  // namespace

Cost& Cost::operator+=(const Cost& more) {
  parameters += more.parameters;
  multiply_adds += more.multiply_adds;
  bytes += more.bytes;
  unfused_bytes += more.unfused_bytes;
  ms += more.ms;
  unfused_ms += more.unfused_ms;
  return *this;
}

Cost Survey::total() const {
  Cost sum;
  for (const Layer& layer : layers) sum += layer.cost;
  return sum;
}

std::vector<Group> groups_of(const Survey& survey) {
  std::vector<Group> groups;
  for (const Layer& layer : survey.layers) {
    if (layer.stage.empty() || layer.stage != groups.back().sum.stage) {
      groups.push_back({layer});
    } else {
      groups.back().sum.cost += layer.cost;
    }
    groups.back().layers.push_back(&layer);
  }
  return groups;
}

Survey survey(const Architecture& architecture, const SurveyOptions& options) {
  std::optional<SkipInitialization> never_run;
  if (!options.timed && known_backbone(architecture.backbone).family) never_run.emplace();
  Classifier network(architecture);
  return Surveyor(network, options).run();
}

}  // namespace effnet::explain
