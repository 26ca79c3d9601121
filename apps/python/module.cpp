#include "effnet/apps/python/bindings.h"
#include "effnet/apps/python/locks.h"
#include "effnet/apps/python/relay.h"

namespace effnet::python {
namespace {

// A later translator sees an exception before the earlier ones, so a base class comes first.
template <class Thrown>
void translate(nb::handle type) {
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown& error) {
          PyErr_SetString(static_cast<PyObject*>(python_type), printable_lines(error.what()).c_str());
        }
      },
      type.inc_ref().ptr());
}

template <class Thrown>
nb::object add_exception(nb::module_& core, const char* name, nb::handle bases, const char* help) {
  nb::object type =
      nb::steal(PyErr_NewExceptionWithDoc((std::string("effnet.") + name).c_str(), help, bases.ptr(), nullptr));
  if (!type.is_valid()) throw nb::python_error();
  core.attr(name) = type;
  translate<Thrown>(type);
  return type;
}

void bind_errors(nb::module_& core) {
  const nb::object error = add_exception<Error>(core, "Error", PyExc_RuntimeError,
                                                "What effnet raises. The message says what was wrong and what to do.");
  translate<std::filesystem::filesystem_error>(error);
  add_exception<UsageError>(core, "UsageError", nb::make_tuple(error, nb::handle(PyExc_ValueError)),
                            "A setting that can never be right.");
  add_exception<OutOfMemory>(core, "OutOfMemory", error, "A tensor or a batch does not fit on its device.");
  add_exception<Diverged>(core, "Diverged", error, "A loss, a gradient or a model's output is NaN or infinite.");
  add_exception<Interrupted>(core, "Interrupted", error, "A job has stopped, as it was asked to.");
}

}  // namespace
}  // namespace effnet::python

NB_MODULE(_core, core) {
  using namespace effnet::python;
  core.doc() = "The compiled part of effnet. Use it through the package.";
  core.attr("version") = EFFNET_VERSION;
  nb::set_leak_warnings(false);  // what a program still holds at its exit is no leak
  prepare_locks();
  bind_errors(core);
  bind_jobs(core);
  bind_tensor(core);
  bind_ops(core);
  bind_layers(core);
  bind_optimizers(core);
  bind_model(core);
}
