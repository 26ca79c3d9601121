#include "effnet/apps/python/arrays.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"

namespace effnet::python {
namespace {

constexpr int kMostAxes = 32;  // NumPy's limit

constexpr nb::dlpack::dtype dlpack_type(nb::dlpack::dtype_code code, uint8_t bits) {
  return {static_cast<uint8_t>(code), bits, 1};
}

// In the order of DType.
constexpr std::array kDlpackTypes{nb::dtype<float>(), dlpack_type(nb::dlpack::dtype_code::Bfloat, 16),
                                  dlpack_type(nb::dlpack::dtype_code::Float, 16), nb::dtype<int32_t>(),
                                  nb::dtype<uint8_t>()};

std::optional<DType> type_of(nb::dlpack::dtype type) {
  const auto* found = std::ranges::find(kDlpackTypes, type);
  return found != kDlpackTypes.end() ? std::optional(static_cast<DType>(found - kDlpackTypes.begin())) : std::nullopt;
}

template <class Array>
Shape shape_of(const Array& array) {
  return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
}

// Dense, and of a tensor's type.
nb::object converted(nb::handle values) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::object array = numpy.attr("asarray")(values);
  const auto kind = nb::cast<std::string>(array.attr("dtype").attr("kind"));
  const bool is_whole = kind == "i" || kind == "u";
  if (!is_whole && kind != "f" && kind != "b") {
    throw nb::type_error(fmt::format("a tensor holds real numbers, and this {} holds {}", nb::inst_name(values).c_str(),
                                     nb::cast<std::string>(array.attr("dtype").attr("name")))
                             .c_str());
  }
  const char* type = !is_whole ? "float32" : (array.attr("dtype").equal(nb::str("uint8")) ? "uint8" : "int32");
  nb::object dense = numpy.attr("asarray")(array, type, "C");
  if (is_whole && !dense.is(array) && !nb::cast<bool>(numpy.attr("array_equal")(array, dense)))
    throw Error("a tensor's whole numbers have 32 bits, and one of these needs more");
  return dense;
}

template <class Framework>
nb::object lend_as(const Tensor& tensor) {
  if (tensor.rank() > kMostAxes) throw Error(fmt::format("an array has at most {} axes", kMostAxes));
  using Loan = std::shared_ptr<void>;
  auto [loan, device] = in_engine([&] {
    if (!tensor.device().is_host()) tensor.device().synchronize();  // the borrower has a stream of its own
    return std::pair(std::make_unique<Loan>(tensor.lend()), dlpack_device(tensor.device()));
  });
  void* data = loan->get();
  const nb::capsule owner(loan.release(), [](void* ended) noexcept { delete static_cast<Loan*>(ended); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::cast(nb::ndarray<Framework>(data, shape.size(), shape.data(), owner, nullptr,
                                         kDlpackTypes[static_cast<size_t>(tensor.dtype())], device.first,
                                         device.second));
}

}  // namespace

Tensor tensor_of(nb::handle values, Device device) {
  if (nb::isinstance<Tensor>(values)) return nb::cast<Tensor>(values);
  const auto array = nb::cast<nb::ndarray<nb::ro, nb::c_contig>>(converted(values));
  return in_engine([&] {
    Tensor tensor = Tensor::empty(shape_of(array), device, type_of(array.dtype()).value());
    tensor.upload(array.data());
    return tensor;
  });
}

Device device_of(nb::handle values) {
  return nb::isinstance<Tensor>(values) ? nb::cast<const Tensor&>(values).device() : Device::cpu();
}

Tensor tensor_sharing(nb::handle array) {
  using Array = nb::ndarray<nb::c_contig, nb::device::cpu>;
  auto shared = std::make_unique<Array>();
  if (!nb::try_cast(array, *shared, /*convert=*/false)) return {};
  void* data = shared->data();
  const std::optional<DType> type = type_of(shared->dtype());
  if (!type || reinterpret_cast<uintptr_t>(data) % size_of(*type) != 0) return {};
  const Shape shape = shape_of(*shared);
  const nb::capsule owner(shared.release(), [](void* ended) noexcept { delete static_cast<Array*>(ended); });
  return Tensor::borrow({keep(owner), data}, shape, *type);
}

nb::object lend(const Tensor& tensor) { return lend_as<nb::array_api>(tensor); }

bool numpy_can_share(const Tensor& tensor) { return tensor.device().is_host() && tensor.dtype() != DType::bf16; }

NumpyArray numpy_of(const Tensor& tensor) {
  const auto on_host = [&] {
    return (tensor.dtype() == DType::bf16 ? as_f32(tensor.detach()) : tensor).to(Device::cpu());
  };
  return nb::borrow<NumpyArray>(lend_as<nb::numpy>(numpy_can_share(tensor) ? tensor : in_engine(on_host)));
}

std::pair<int, int> dlpack_device(Device device) {
  if (device.is_host()) return {nb::device::cpu::value, 0};
  return {nb::device::cuda::value, std::stoi(device.name().substr(device.name().find(':') + 1))};
}

Device device_named(const std::string& name) {
  if (name == "cpu") return Device::cpu();
  if (name == "auto") return Device::best();
  if (name == "reference") return Device::reference();
  if (name == "cuda") return Device::cuda();
  constexpr std::string_view kCard = "cuda:";
  unsigned char card = 0;
  if (const char* end = name.data() + name.size(); name.starts_with(kCard)) {
    const auto parsed = std::from_chars(name.data() + kCard.size(), end, card);
    if (parsed.ec == std::errc() && parsed.ptr == end) return Device::cuda(card);
  }
  throw UsageError(fmt::format("a device is cpu, cuda, cuda:N, auto or reference, not \"{}\"", name));
}

}  // namespace effnet::python
