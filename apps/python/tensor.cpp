// effnet.Tensor.
#include <fmt/core.h>

#include <array>
#include <cmath>

#include "effnet/apps/python/arrays.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"

namespace effnet::python {
namespace {

using TensorClass = nb::class_<Tensor>;
using OptionalName = std::optional<std::string>;

const char* type_name(const Tensor& x) {
  return std::array{"float32", "bfloat16", "float16", "int32", "uint8"}[static_cast<size_t>(x.dtype())];
}

Tensor new_tensor(const TensorLike& values, bool requires_grad, const OptionalName& device) {
  const Device place = device ? device_named(*device) : device_of(values);
  const Tensor given = tensor_of(values, place);
  const bool is_new = !nb::isinstance<Tensor>(values);
  return in_engine([&] {
    Tensor own = is_new ? given : given.to(place).clone();
    return requires_grad ? as_f32(own).set_requires_grad() : own;
  });
}

// Autograd does not follow a change in place, so the result of an op would get wrong gradients.
void overwrite(Tensor target, const Tensor& values) {
  if (!target.is_leaf())
    throw Error("the result of an op cannot be changed in place. Compute a new tensor, or call detach() first");
  target.copy_from(is_floating(target.dtype()) ? cast(values.detach(), target.dtype()) : values);
}

Tensor copy_of(const Tensor& x) {
  return record("copy", x.clone(), {x}, [](const Tensor& grad) { return Gradients{grad}; });
}

Tensor moved_to(const Tensor& x, const std::string& name) {
  const Device device = device_named(name);
  if (device == x.device()) return x;
  if (needs_grad({x})) throw Error("no gradient passes from one device to another. Call detach() before to()");
  return x.to(device);
}

// ---- Arithmetic ----

using Arithmetic = Tensor (*)(const Tensor&, const Tensor&);
using WithNumber = Tensor (*)(const Tensor&, float);

// A plain number needs no tensor, where the library has an op for that.
Tensor apply(Arithmetic op, WithNumber with_number, const Tensor& x, const TensorLike& other) {
  if (with_number != nullptr && (PyFloat_Check(other.ptr()) || PyLong_Check(other.ptr()))) {
    const auto number = nb::cast<float>(nb::float_(other));
    return in_engine([&] { return with_number(x, number); });
  }
  const Tensor y = tensor_of(other, x.device());
  return in_engine([&] { return op(x, y); });
}

void add_operator(TensorClass& type, const char* name, Arithmetic op, WithNumber with_number = nullptr) {
  type.def(name, [=](const Tensor& x, const TensorLike& other) { return apply(op, with_number, x, other); });
}

// x + y, y + x and x += y. The last changes x itself, unless autograd has to follow it.
template <class Op>
void add_arithmetic(TensorClass& type, const std::string& name, Op /*op*/) {
  const Arithmetic op = Op();
  const WithNumber with_number = Op();
  add_operator(type, ("__" + name + "__").c_str(), op, with_number);
  add_operator(
      type, ("__r" + name + "__").c_str(), [](const Tensor& x, const Tensor& y) { return Op()(y, x); },
      [](const Tensor& x, float y) { return Op()(y, x); });
  type.def(("__i" + name + "__").c_str(), [=](nb::handle_t<Tensor> self, const TensorLike& other) {
    const auto& x = nb::cast<const Tensor&>(self);
    if (needs_grad({x}) && x.is_leaf())
      throw Error("a tensor that requires a gradient can be changed in place only under no_grad()");
    const Tensor y = apply(op, with_number, x, other);
    const bool is_in_place = x.is_leaf() && !y.requires_grad() && is_floating(x.dtype()) && y.shape() == x.shape();
    if (is_in_place) in_engine([&] { overwrite(x, y); });
    return nb::typed<nb::object, Tensor>(is_in_place ? nb::borrow(self) : nb::cast(y));
  });
}

Tensor at_least(const Tensor& a, const Tensor& b) { return equal(maximum(a.detach(), b.detach()), a); }
Tensor above(const Tensor& a, const Tensor& b) { return at_least(a, b) - equal(a, b); }

// Whole powers are products, so that x may be negative.
Tensor power(const Tensor& x, double exponent) {
  if (exponent < 0) return 1.F / power(x, -exponent);
  if (exponent == 0) return Tensor::full(x.shape(), 1, x.device());
  if (exponent == 0.5) return sqrt(x);
  if (exponent != std::floor(exponent) || exponent > 1024) return exp(log(x) * static_cast<float>(exponent));
  if (exponent == 1) return copy_of(x);
  return std::fmod(exponent, 2) == 0 ? power(x * x, exponent / 2) : x * power(x, exponent - 1);
}

void bind_operators(TensorClass& type) {
  using T = const Tensor&;
  add_arithmetic(type, "add", [](auto a, auto b) { return a + b; });
  add_arithmetic(type, "sub", [](auto a, auto b) { return a - b; });
  add_arithmetic(type, "mul", [](auto a, auto b) { return a * b; });
  add_arithmetic(type, "truediv", [](auto a, auto b) { return a / b; });
  add_operator(type, "__matmul__", [](T a, T b) { return matmul(a, b); });
  add_operator(type, "__rmatmul__", [](T a, T b) { return matmul(b, a); });
  add_operator(type, "__ge__", at_least);
  add_operator(type, "__gt__", above);
  add_operator(type, "__le__", [](T a, T b) { return at_least(b, a); });
  add_operator(type, "__lt__", [](T a, T b) { return above(b, a); });
  for (const bool is_equal : {true, false}) {
    type.def(
        is_equal ? "__eq__" : "__ne__",
        [is_equal](T x, const TensorLike& other) -> nb::object {
          if (other.is_none() || nb::isinstance<nb::str>(other)) return nb::not_implemented();
          const Tensor y = tensor_of(other, x.device());
          return nb::cast(in_engine([&] { return is_equal ? equal(x, y) : 1 - equal(x, y); }));
        },
        nb::arg().none(),
        nb::sig(is_equal ? "def __eq__(self, other: object, /) -> typing.Any"
                         : "def __ne__(self, other: object, /) -> typing.Any"));
  }
  type.def("__hash__", [](T x) { return reinterpret_cast<uintptr_t>(&x) / alignof(Tensor); });
  type.def(
      "__neg__", [](T x) { return -x; }, Engine());
  type.def(
      "__abs__", [](T x) { return abs(x); }, Engine());
  type.def("__pow__", power, Engine());
}

// ---- Shapes and reductions ----

// f(2, 3) or f((2, 3)).
template <class Number>
std::vector<Number> numbers_of(const nb::args& args) {
  std::vector<Number> numbers;
  if (nb::try_cast(args, numbers) || (args.size() == 1 && nb::try_cast(args[0], numbers))) return numbers;
  throw nb::type_error("sizes and axes are whole numbers");
}

void add_reduction(TensorClass& type, const char* name, Tensor (*reduce)(const Tensor&, const Axes&),
                   const char* help) {
  using Chosen = std::optional<std::variant<int, std::vector<int>>>;
  const auto call = [reduce](const Tensor& x, const Chosen& axis, bool keep) {
    if (!axis) return reduce(x, {.keep = keep});
    const int* one = std::get_if<int>(&*axis);
    const std::vector<int> axes = one != nullptr ? std::vector{*one} : std::get<1>(*axis);
    return axes.empty() ? copy_of(x) : reduce(x, {axes, keep});
  };
  type.def(name, call, "axis"_a = nb::none(), "keepdims"_a = false, Engine(), help);
}

// What the ops can do of NumPy's indexing: numbers, ranges without a step, None and the ellipsis. Otherwise false.
Tensor indexed(Tensor x, const nb::tuple& key) {
  int64_t named = 0;
  for (const nb::handle part : key) named += part.is_none() || part.is(nb::ellipsis()) ? 0 : 1;
  if (named > x.rank()) throw nb::index_error(("too many indices for the shape " + to_string(x.shape())).c_str());
  Shape shape;
  int axis = 0;
  bool had_ellipsis = false;
  for (const nb::handle part : key) {
    if (part.is_none()) {
      shape.push_back(1);
      continue;
    }
    if (part.is(nb::ellipsis())) {
      if (std::exchange(had_ellipsis, true)) return {};
      for (int64_t skipped = x.rank() - named; skipped > 0; --skipped) shape.push_back(x.size(axis++));
      continue;
    }
    const int64_t size = x.size(axis);
    int64_t begin = 0, count = 1;
    if (nb::isinstance<nb::slice>(part)) {
      const auto [start, stop, step, length] = nb::borrow<nb::slice>(part).compute(size);
      if (step != 1) return {};
      begin = start;
      shape.push_back(count = static_cast<int64_t>(length));
    } else {
      if (PyBool_Check(part.ptr()) || nb::hasattr(part, "__len__") || !nb::try_cast(part, begin)) return {};
      if (begin < -size || begin >= size)
        throw nb::index_error(fmt::format("axis {} of {} has no index {}", axis, to_string(x.shape()), begin).c_str());
      if (begin < 0) begin += size;
    }
    if (count != size) x = in_engine([&] { return slice(x, axis, begin, begin + count); });
    ++axis;
  }
  shape.insert(shape.end(), x.shape().begin() + axis, x.shape().end());
  return in_engine([&] { return reshape(x, shape); });
}

Tensor get_item(const Tensor& x, nb::handle key) {
  if (is_floating(x.dtype())) {
    const nb::tuple parts = nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
    if (Tensor part = indexed(x, parts))
      return in_engine([&] { return part.size() == x.size() ? copy_of(part) : part; });
  }
  if (needs_grad({x})) throw Error("only numbers and ranges without a step can index a tensor that needs a gradient");
  return tensor_of(numpy_of(x)[key], x.device());
}

void set_item(const Tensor& x, nb::handle key, const TensorLike& values) {
  if (nb::isinstance<Tensor>(values) && needs_grad({nb::cast<Tensor>(values)}))
    throw Error("no gradient passes through an assignment. Use concatenate(), or call detach() on the values");
  const nb::object changed = numpy_of(x).attr("copy")();
  changed[key] = values;
  const Tensor whole = tensor_of(changed);
  in_engine([&] { overwrite(x, whole); });
}

void bind_shapes(TensorClass& type) {
  type.def(
      "reshape",
      [](const Tensor& x, const nb::args& args) {
        const Shape shape = numbers_of<int64_t>(args);
        return in_engine([&] { return reshape(x, shape); });
      },
      nb::sig("def reshape(self, *shape: int | collections.abc.Sequence[int]) -> Tensor"),
      "The same values in another shape. One size may be -1, for whatever is left.");
  type.def(
      "permute",
      [](const Tensor& x, const nb::args& args) {
        const std::vector<int> axes = numbers_of<int>(args);
        return in_engine([&] { return permute(x, axes); });
      },
      nb::sig("def permute(self, *axes: int | collections.abc.Sequence[int]) -> Tensor"),
      "A copy whose axis i is axis axes[i] of this one. permute(0, 3, 1, 2) gives PyTorch's layout of images.");
  type.def_prop_ro(
      "T", [](const Tensor& x) { return in_engine([&] {
                                   return permute(x, {1, 0});
                                 }); }, "The transpose of a matrix.");
  add_reduction(type, "sum", sum, "The sum over one axis, several or all.");
  add_reduction(type, "mean", mean, "The mean over one axis, several or all.");
  add_reduction(type, "max", max, "The largest value over one axis, several or all. Ties share the gradient.");
  type.def("__getitem__", get_item, nb::arg().none(), "A copy of a part.");
  type.def("__setitem__", set_item, nb::arg().none(), nb::arg(), "Changes a part, without autograd.");
  type.def("__len__", [](const Tensor& x) {
    if (x.rank() == 0) throw nb::type_error("a single number has no length");
    return x.size(0);
  });
}

// ---- Values ----

nb::object to_dlpack(Tensor x, nb::handle stream, nb::handle max_version, nb::handle device, std::optional<bool> copy) {
  if (!x.device().is_host() && device.equal(nb::cast(dlpack_device(Device::cpu())))) {
    if (copy == false) throw nb::buffer_error("a tensor on a card can reach the CPU only as a copy");
    x = in_engine([&] { return x.to(Device::cpu()); });
  } else if (copy == true) {
    x = in_engine([&] { return x.clone(); });
  }
  return lend(x).attr("__dlpack__")("stream"_a = stream, "max_version"_a = max_version, "dl_device"_a = device);
}

NumpyArray to_array(const Tensor& x, nb::handle type, std::optional<bool> copy) {
  const NumpyArray values = numpy_of(x);
  const nb::object wanted = type.is_none() ? values.attr("dtype") : nb::borrow(type);
  const nb::object result = values.attr("astype")(wanted, "copy"_a = copy == true);
  if (copy == false && !(numpy_can_share(x) && result.is(values)))
    throw nb::value_error("this tensor can become such an array only as a copy");
  return nb::borrow<NumpyArray>(result);
}

Tensor from_dlpack(nb::handle array, std::optional<bool> copy) {
  const bool is_own = nb::isinstance<Tensor>(array);
  if (is_own && copy != true) return in_engine([x = nb::cast<Tensor>(array)] { return x.detach(); });
  if (is_own) return new_tensor(nb::borrow<TensorLike>(array), false, {});
  if (Tensor shared = tensor_sharing(array)) return copy == true ? in_engine([&] { return shared.clone(); }) : shared;
  if (copy == false) {
    throw nb::buffer_error(
        "only a dense, writable array on the CPU can be shared, of float32, float16, bfloat16, int32 or uint8");
  }
  std::pair<int, int> place{nb::device::cpu::value, 0};
  if (nb::hasattr(array, "__dlpack_device__")) nb::try_cast(array.attr("__dlpack_device__")(), place);
  if (place.first != nb::device::cuda::value) return tensor_of(array);
  // Through the host, since nothing here can wait for the other library's stream.
  return tensor_of(nb::module_::import_("numpy").attr("from_dlpack")(array, "device"_a = "cpu"),
                   Device::cuda(place.second));
}

std::string describe(const Tensor& x) {
  const nb::object text =
      nb::module_::import_("numpy").attr("array2string")(numpy_of(x), "separator"_a = ", ", "prefix"_a = "Tensor(");
  return fmt::format("Tensor({}{}{}{})", nb::cast<std::string>(text),
                     x.dtype() == DType::f32 ? "" : fmt::format(", dtype={}", type_name(x)),
                     x.device() == Device::cpu() ? "" : ", device=" + x.device().name(),
                     x.requires_grad() ? ", requires_grad=True" : "");
}

nb::object single_value(const Tensor& x) {
  if (x.size() != 1) throw Error(fmt::format("a tensor of shape {} is not a single number", to_string(x.shape())));
  return numpy_of(x).attr("item")();
}

void bind_values(TensorClass& type) {
  const auto optional = [](const char* name) { return nb::arg(name) = nb::none(); };
  type.def("numpy", numpy_of, "The values as an array, which on the CPU shares the tensor's memory.");
  type.def("__array__", to_array, optional("dtype"), optional("copy"));
  type.attr("__array_priority__") = 1000;  // so that `array * tensor` is a tensor
  type.def("__dlpack__", to_dlpack, nb::kw_only(), optional("stream"), optional("max_version"), optional("dl_device"),
           optional("copy"));
  type.def("__dlpack_device__", [](const Tensor& x) { return dlpack_device(x.device()); });
  type.def("item", single_value, nb::sig("def item(self) -> float"), "The value of a tensor that has only one.");
  type.def("__float__", [](const Tensor& x) { return nb::float_(single_value(x)); });
  type.def("__int__", [](const Tensor& x) { return nb::int_(single_value(x)); });
  type.def("__bool__", [](const Tensor& x) { return nb::bool_(single_value(x)); });
  type.def("__format__", [](const Tensor& x, const std::string& format) {
    return format.empty() ? describe(x) : nb::cast<std::string>(single_value(x).attr("__format__")(format));
  });
  type.def("__repr__", describe);
  type.def("__reduce__", [](nb::handle_t<Tensor> self) {
    const auto& x = nb::cast<const Tensor&>(self);
    return nb::make_tuple(self.type(), nb::make_tuple(numpy_of(x), x.requires_grad(), x.device().name()));
  });
}

void bind_autograd(TensorClass& type) {
  type.def_prop_rw(
      "requires_grad", &Tensor::requires_grad,
      [](Tensor& x, bool required) { in_engine([&] { x.set_requires_grad(required); }); },
      "Whether backward() gives this tensor, or those that it was computed from, a gradient.");
  type.def_prop_rw(
      "grad",
      [](const Tensor& x) {
        const Tensor grad = in_engine([&] { return x.grad(); });
        return grad ? std::optional(grad) : std::nullopt;
      },
      [](const Tensor& x, const std::optional<Tensor>& values) {
        const InEngine scope;
        if (values && values->shape() != x.shape()) throw Error("a gradient has the shape of its tensor");
        if (values) overwrite(x.grad_buffer(), *values);
        if (!values && x.grad()) x.grad().zero();
      },
      nb::for_setter(nb::arg().none()),
      "What backward passes have added up so far. None before the first, and for the result of an op.\n\n"
      "Assigning None sets it to zero.");
  type.def(
      "backward",
      [](const Tensor& x, const std::optional<TensorLike>& grad) {
        const Tensor given = grad ? tensor_of(*grad) : Tensor();
        in_engine([&] { given ? x.backward(gradient_for(x, given)) : x.backward(); });
      },
      "grad"_a = nb::none(),
      "Adds to the `grad` of every tensor that this one was computed from. Unless this is a single number, pass its "
      "own gradient.");
  type.def("detach", &Tensor::detach, Engine(), "A tensor with the same memory, and no connection to autograd.");
  type.def("clone", copy_of, Engine(), "A copy, through which gradients pass.");
  type.def("to", moved_to, "device"_a, Engine(), "The values on \"cpu\", \"cuda\", \"cuda:N\" or \"auto\".");
}

}  // namespace

Tensor gradient_for(const Tensor& x, const Tensor& grad) { return cast(grad.to(x.device()), x.dtype()); }

void bind_tensor(nb::module_& core) {
  TensorClass type(core, "Tensor",
                   "A dense array on one device, which remembers how it was computed.\n\n"
                   "Images and activations are [batch, height, width, channels]. Ops compute in float32, and also take "
                   "arrays, lists and numbers.");
  type.def(
      "__init__",
      [](Tensor* self, const TensorLike& values, bool requires_grad, const OptionalName& device) {
        new (self) Tensor(new_tensor(values, requires_grad, device));
      },
      "values"_a, "requires_grad"_a = false, "device"_a = nb::none());
  type.def_prop_ro(
      "shape", [](const Tensor& x) { return nb::typed<nb::tuple, int, nb::ellipsis>(nb::tuple(nb::cast(x.shape()))); });
  type.def_prop_ro("ndim", &Tensor::rank);
  type.def_prop_ro(
      "size", [](const Tensor& x) { return x.size(); }, "The number of values.");
  type.def_prop_ro("dtype", type_name);
  type.def_prop_ro("device", [](const Tensor& x) { return x.device().name(); });
  bind_operators(type);
  bind_shapes(type);
  bind_values(type);
  bind_autograd(type);

  core.def("tensor", new_tensor, "values"_a, "requires_grad"_a = false, "device"_a = nb::none(),
           "A tensor with a copy of the values. Whole numbers become int32, as labels are, and others float32.");
  core.def("from_dlpack", from_dlpack, "array"_a, nb::kw_only(), "copy"_a = nb::none(),
           "A tensor that shares its memory with an array of NumPy, PyTorch or JAX.\n\n"
           "An array that is strided, read-only, on a GPU or of 64 bits is copied. With copy=False that is an error.");
}

}  // namespace effnet::python
