// effnet.optim.
#include <algorithm>

#include "effnet/apps/python/arrays.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/optim/custom_optimizer.h"
#include "effnet/optim/schedule.h"

namespace effnet::python {
namespace {

using Tensors = nb::typed<nb::iterable, Tensor>;

// A list or a generator. A tensor is iterable too, but its rows are copies.
std::vector<Tensor> listed(const Tensors& parameters) {
  std::vector<Tensor> all;
  if (nb::isinstance<Tensor>(parameters) || !nb::try_cast(nb::list(nb::handle(parameters)), all))
    throw nb::type_error("an optimizer takes a list of tensors, such as module.parameters()");
  if (!std::ranges::all_of(all, &Tensor::is_leaf)) throw Error("the result of an op cannot be a parameter");
  return all;
}

class RuleInPython : public CustomOptimizer {
 public:
  using CustomOptimizer::Step;

  RuleInPython(const std::vector<Tensor>& parameters, const Options& options, const std::vector<std::string>& names)
      : CustomOptimizer(parameters, options, names) {}

 private:
  // Python gets copies, since -= would change a tensor in place before the step is known to count.
  void update(const Step& step, Tensor& weights, NamedTensors& kept) const override {
    const Step own{step.gradient.clone(), step.decay.clone(), step.rate.clone(), step.number.clone()};
    const Tensor before = weights.clone();
    const WithPython python;
    const nb::object state = nb::cast(kept), result = nb::find(this).attr("update")(own, before, state);
    if (result.is_none()) throw Error("an optimizer's update() must return the new weights");
    weights = tensor_of(result, before.device());
    for (auto& [name, values] : kept) values = tensor_of(state[nb::cast(name)], before.device());
  }
};

void bind_base(nb::module_& core) {
  nb::class_<Optimizer>(core, "Optimizer",
                        "Takes the parameters that require a gradient, and moves them into one flat buffer.\n\n"
                        "So make it after to() and freeze(). Weight decay spares biases and norms. max_gradient_norm "
                        "scales a longer gradient down to that length; 0 for any.")
      .def("zero_grad", &Optimizer::zero_grad, Engine(), "Sets all gradients to zero.")
      .def("step", &Optimizer::step, Engine(), "Updates the parameters, unless the gradient is NaN or infinite.")
      .def(
          "scaled",
          [](Optimizer& self, const nb::typed<nb::callable, Tensor()>& loss) {
            const auto call = [&] {
              const WithPython python;
              return tensor_of(loss());
            };
            return in_engine([&] { return self.scaled(call); });
          },
          "loss"_a,
          "Calls `loss` for a tensor to call backward() on. On a T4 it runs in fp16, and is multiplied by a scale that "
          "step() takes out again. Without this, a T4 trains in fp32.")
      .def_prop_rw(
          "lr", &Optimizer::learning_rate,
          [](Optimizer& self, float rate) { in_engine([&] { self.set_learning_rate(rate); }); }, "The learning rate.")
      .def_prop_ro(
          "refused_steps", [](const Optimizer& self) { return in_engine([&] { return self.status().refused_steps; }); },
          "How many steps have changed nothing, because their gradient was not finite.")
      .def(
          "scale_rate",
          [](Optimizer& self, const Tensors& parameters, double factor) {
            const std::vector<Tensor> chosen = listed(parameters);
            in_engine([&] { self.scale_rate(chosen, factor); });
          },
          "parameters"_a, "factor"_a, "From now on these parameters learn at so many times the rate.")
      .def(
          "state",
          [](const Optimizer& self) {
            std::map<std::string, NumpyArray> state;
            for (const auto& [name, tensor] : in_engine([&] { return self.state(); })) state[name] = numpy_of(tensor);
            return state;
          },
          "Copies of the running averages and the step count, for a checkpoint.")
      .def(
          "load_state",
          [](Optimizer& self, const std::map<std::string, TensorLike>& arrays) {
            NamedTensors state;
            for (const auto& [name, values] : arrays) state[name] = tensor_of(values);
            in_engine([&] { self.load_state(state); });
          },
          "state"_a, "Takes back what state() gave.");
}

template <class Kind, class... Options>
void construct(Kind* self, const Tensors& parameters, const Options&... options) {
  const std::vector<Tensor> all = listed(parameters);
  in_engine([&] { new (self) Kind(all, options...); });
}

template <class Kind>
void add_adam(nb::module_& core, const char* name, const char* help) {
  nb::class_<Kind, Optimizer>(core, name, help)
      .def(
          "__init__",
          [](Kind* self, const Tensors& parameters, double lr, std::pair<double, double> betas, double epsilon,
             double decay, double norm) {
            construct(self, parameters, AdamOptions{lr, betas.first, betas.second, epsilon, decay, norm});
          },
          "parameters"_a, "lr"_a = AdamOptions().learning_rate, nb::kw_only(),
          "betas"_a = std::pair(AdamOptions().beta1, AdamOptions().beta2), "epsilon"_a = AdamOptions().epsilon,
          "weight_decay"_a = 0.0, "max_gradient_norm"_a = 0.0);
}

void bind_rules(nb::module_& core) {
  nb::class_<Sgd, Optimizer>(core, "SGD", "Stochastic gradient descent, with any momentum.")
      .def(
          "__init__",
          [](Sgd* self, const Tensors& parameters, double lr, double momentum, bool nesterov, double decay,
             double norm) {
            construct(self, parameters, Sgd::Options{lr, momentum, nesterov, decay, norm});
          },
          "parameters"_a, "lr"_a = Sgd::Options().learning_rate, nb::kw_only(), "momentum"_a = 0.0,
          "nesterov"_a = false, "weight_decay"_a = 0.0, "max_gradient_norm"_a = 0.0);
  add_adam<Adam>(core, "Adam", "Adam (Kingma and Ba, 2015).");
  add_adam<AdamW>(core, "AdamW", "Adam with weight decay kept out of the running averages.");
  const RmsProp::Options usual;
  nb::class_<RmsProp, Optimizer>(core, "RMSprop",
                                 "RMSprop as in PyTorch, or with tensorflow=True as EfficientNet had it.")
      .def(
          "__init__",
          [](RmsProp* self, const Tensors& parameters, double lr, double alpha, double epsilon, double momentum,
             double decay, double norm, bool tensorflow) {
            const auto variant = tensorflow ? RmsProp::Variant::tensorflow : RmsProp::Variant::pytorch;
            construct(self, parameters, RmsProp::Options{lr, alpha, epsilon, momentum, decay, norm, variant});
          },
          "parameters"_a, "lr"_a = usual.learning_rate, nb::kw_only(), "alpha"_a = usual.alpha,
          "epsilon"_a = usual.epsilon, "momentum"_a = 0.0, "weight_decay"_a = 0.0, "max_gradient_norm"_a = 0.0,
          "tensorflow"_a = false);
}

void bind_custom(nb::module_& core) {
  using Step = RuleInPython::Step;
  nb::class_<Step>(core, "Step", "What CustomOptimizer.update() is told.")
      .def_ro("gradient", &Step::gradient, "Of all weights, after clipping.")
      .def_ro("decay", &Step::decay, "Of each weight: the weight decay, or 0 for biases and norms.")
      .def_ro("rate", &Step::rate, "The learning rate.")
      .def_ro("number", &Step::number, "Of this step, from 1.");
  nb::class_<RuleInPython, Optimizer>(
      core, "CustomOptimizer",
      "A rule of your own. Subclass it, and define update(self, step, weights, kept).\n\n"
      "That returns the new flat buffer of all weights. `kept` is a dictionary with a tensor like it for each name in "
      "`keeps`, which start at zero and may be replaced.")
      .def(
          "__init__",
          [](RuleInPython* self, const Tensors& parameters, double lr, const std::vector<std::string>& keeps,
             double decay, double norm) {
            construct(self, parameters, CustomOptimizer::Options{lr, decay, norm}, keeps);
          },
          "parameters"_a, "lr"_a = CustomOptimizer::Options().learning_rate, nb::kw_only(), "keeps"_a = nb::tuple(),
          "weight_decay"_a = 0.0, "max_gradient_norm"_a = 0.0);
}

}  // namespace

void bind_optimizers(nb::module_& core) {
  bind_base(core);
  bind_rules(core);
  bind_custom(core);
  core.def(
      "warmup_cosine",
      [](int64_t step, int64_t total, double peak, int64_t warmup, double floor) {
        return WarmupCosine{peak, floor, warmup, total}.rate(step);
      },
      "step"_a, "total_steps"_a, "peak"_a, nb::kw_only(), "warmup_steps"_a = 0, "floor"_a = 0.0,
      "A rate for `optimizer.lr` that climbs in a line, then falls along half a cosine. Steps count from 0.");
}

}  // namespace effnet::python
