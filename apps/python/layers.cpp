// The library's modules, which effnet/nn.py wraps.
//
// No module in C++ ever holds or calls one in Python. So a forward() in Python is an ordinary call, and Python's
// collector sees every reference. To list, save or move a Python module's tensors, nn.py gathers them in a Group.
#include "effnet/apps/python/layers.h"

#include <cxxabi.h>

#include <algorithm>

#include "effnet/apps/python/options.h"
#include "effnet/layers/fused_mbconv.h"
#include "effnet/layers/mbconv.h"
#include "effnet/layers/modules/linear.h"
#include "effnet/models/classifier.h"

namespace effnet::python {
namespace {

using NamedLayers = std::vector<std::pair<std::string, Layer>>;

class Group : public Module {
 public:
  using Member = std::tuple<std::string, Tensor, bool>;  // and whether it is a parameter

  Group(const NamedLayers& children, const std::vector<Member>& members) {
    for (const auto& [name, tensor, is_parameter] : members) {
      const bool is_frozen = !tensor.requires_grad();
      if (!is_parameter) {
        add_buffer(name, tensor);
      } else {
        add_parameter(name, tensor).set_requires_grad(!is_frozen);
      }
    }
    for (const auto& [name, child] : children) add(name, child.module);
  }

  Tensor forward(const Tensor& /*x*/) override { throw Error("this module has no forward(). Define one"); }
};

template <class M, class... Options>
Layer make_layer(const Options&... options) {
  return {std::make_shared<M>(options...)};
}

// It keeps the whole alive.
Layer part_of(const Layer& whole, Module& part) { return {{whole.module, &part}}; }

std::string kind_of_layer(const Layer& layer) {
  const Module& module = *layer.module;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), std::free);
  const std::string whole = name ? name.get() : "Module";
  return whole.substr(whole.rfind(':') + 1);
}

NamedLayers layers_inside(const Layer& layer) {
  NamedLayers all;
  layer.module->visit([&](const std::string& name, Module& inner) {
    // A module without a name of its own has that of the one around it, which came first.
    if (!name.empty() && std::ranges::count(all, name, &NamedLayers::value_type::first) == 0)
      all.emplace_back(name, part_of(layer, inner));
  });
  return all;
}

// Calls `run` with plain ops on `device`, and returns the output of each of `layers` that it called.
NamedTensors watch(const nb::typed<nb::callable, nb::object()>& run, const std::string& device,
                   const NamedLayers& layers) {
  NamedTensors outputs;
  const Fusion unfused(device_named(device), false);
  const Watch listening([&](Module& module, const Tensor& /*input*/, const Tensor& output) {
    for (const auto& [name, layer] : layers) {
      if (layer.module.get() == &module) outputs[name] = output;
    }
  });
  run();
  return outputs;
}

Classifier& classifier_of(const Layer& layer) { return dynamic_cast<Classifier&>(*layer.module); }

void bind_layer(nb::module_& core) {
  using L = const Layer&;
  nb::class_<Layer>(core, "Layer")
      .def_prop_ro("kind", kind_of_layer)
      .def_prop_ro("is_training", [](L self) { return self.module->is_training(); })
      .def("forward",
           [](L self, const TensorLike& input) {
             // An array goes to the device of the weights.
             const auto device = [&] {
               const std::vector<Tensor> parameters = self.module->parameters();
               return parameters.empty() ? Device::cpu() : parameters[0].device();
             };
             const Tensor x = tensor_of(input, nb::isinstance<Tensor>(input) ? Device::cpu() : in_engine(device));
             if (x.rank() == 0) throw Error("a layer takes a batch, and not a single number");
             return in_engine([&] { return self.module->forward(x); });
           })
      .def("announce", [](L self, const Tensor& output) { Watch::announce(*self.module, {}, output); })
      .def("layers", layers_inside)
      .def(
          "tensors",
          [](L self) {
            std::vector<Group::Member> all;
            for (const Parameter& each : self.module->tensors())
              all.emplace_back(each.name, each.tensor, !each.is_buffer);
            return all;
          },
          Engine())
      .def(
          "state", [](L self) { return self.module->state(); }, Engine())
      .def(
          "load_state", [](L self, const NamedTensors& state) { self.module->load_state(state); }, Engine())
      .def(
          "to", [](L self, const std::string& device) { self.module->to(device_named(device)); }, Engine())
      .def(
          "train", [](L self, bool training) { self.module->train(training); }, Engine())
      .def(
          "freeze", [](L self, bool frozen) { self.module->freeze(frozen); }, Engine())
      .def("backbone", [](L self) { return part_of(self, classifier_of(self).backbone()); })
      .def("head", [](L self) { return part_of(self, classifier_of(self).head()); })
      .def("blocks", [](L self) {
        std::vector<Layer> blocks;
        for (Module* block : classifier_of(self).backbone().blocks()) blocks.push_back(part_of(self, *block));
        return blocks;
      });
  core.def("watch", watch);
}

// The skip connection needs an output as large as the input.
template <class Options>
Options block_options(int in, int out, int expansion, int kernel, int stride, const std::string& padding, float epsilon,
                      float drop_rate, const std::string& activation) {
  if (checked_side("kernel", kernel) % 2 == 0 || padding_named(padding) == Padding::none)
    throw UsageError("a block needs an odd kernel, and the padding symmetric or same");
  return {.in = checked_channels(in),
          .out = checked_channels(out),
          .expansion = checked_side("expansion", expansion),
          .kernel = kernel,
          .stride = checked_side("stride", stride),
          .padding = padding_named(padding),
          .epsilon = checked_epsilon(epsilon),
          .drop_rate = drop_rate,
          .activation = activation_named(activation)};
}

void bind_makers(nb::module_& core) {
  using Text = const std::string&;
  const auto add = [&](const char* name, auto make) { core.def(name, make, Engine()); };
  add("group", [](const NamedLayers& children, const std::vector<Group::Member>& members) {
    return make_layer<Group>(children, members);
  });
  add("linear_layer", [](int in, int out, bool bias) {
    return make_layer<Linear>(Linear::Options{checked_channels(in), checked_channels(out), bias});
  });
  add("conv2d_layer", [](int in, int out, const KernelArgument& kernel, int stride, Text padding, bool bias) {
    const Sliding window = sliding_of(kernel, stride, padding);
    return make_layer<Conv2d>(
        Conv2d::Options{checked_channels(in), checked_channels(out), window.kernel, stride, window.padding, bias});
  });
  add("depthwise_layer", [](int channels, const KernelArgument& kernel, int stride, Text padding) {
    const Sliding window = sliding_of(kernel, stride, padding);
    return make_layer<DepthwiseConv2d>(
        DepthwiseConv2d::Options{checked_channels(channels), window.kernel, stride, window.padding});
  });
  add("batch_norm_layer", [](int channels, float epsilon, float momentum) {
    if (!(momentum >= 0 && momentum <= 1)) throw UsageError("a batch norm's momentum must be from 0 to 1");
    return make_layer<BatchNorm>(BatchNorm::Options{checked_channels(channels), checked_epsilon(epsilon), momentum});
  });
  add("dropout_layer", [](float rate) { return make_layer<Dropout>(rate); });
  add("stochastic_depth_layer", [](float rate) { return make_layer<StochasticDepth>(rate); });
  add("squeeze_excite_layer", [](int channels, int squeezed, Text activation) {
    return make_layer<SqueezeExcite>(
        SqueezeExcite::Options{checked_channels(channels), checked_channels(squeezed), activation_named(activation)});
  });
  add("mbconv_layer", [](int in, int out, int expansion, int kernel, int stride, Text padding, float epsilon,
                         float drop_rate, Text activation, double squeeze_ratio) {
    auto options =
        block_options<MBConv::Options>(in, out, expansion, kernel, stride, padding, epsilon, drop_rate, activation);
    options.squeeze_ratio = squeeze_ratio;
    return make_layer<MBConv>(options);
  });
  add("fused_mbconv_layer", [](int in, int out, int expansion, int kernel, int stride, Text padding, float epsilon,
                               float drop_rate, Text activation) {
    return make_layer<FusedMBConv>(block_options<FusedMBConv::Options>(in, out, expansion, kernel, stride, padding,
                                                                       epsilon, drop_rate, activation));
  });
}

}  // namespace

void bind_layers(nb::module_& core) {
  bind_layer(core);
  bind_makers(core);
}

}  // namespace effnet::python
