// The module effnet._core. Each file binds one part of the library, and the sources in effnet/ dress it for users.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <string>

// In place of nanobind's own, which knows only UTF-8. The names of files and classes may be any bytes but NUL, and
// these go to Python and back as os.fsdecode() would have them.
template <>
struct nanobind::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!isinstance<str>(source)) return false;
    const auto encoded = steal<bytes>(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.assign(encoded.c_str(), encoded.size());
    return value.find('\0') == std::string::npos;
  }

  static handle from_cpp(const std::string& text, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  }
};

namespace effnet::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_jobs(nb::module_& core);
void bind_tensor(nb::module_& core);
void bind_ops(nb::module_& core);
void bind_layers(nb::module_& core);
void bind_optimizers(nb::module_& core);
void bind_model(nb::module_& core);

}  // namespace effnet::python
