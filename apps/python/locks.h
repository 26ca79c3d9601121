// Who holds which lock. The library never runs under Python's global lock, so other Python threads go on meanwhile.
//
// Jobs and predictions share nothing that is written, and run side by side. Tensors, modules and optimizers can be
// changed by any thread that has them, so calls on those take turns under one more lock, the engine's. No thread ever
// waits for one of the two locks while it holds the other.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "effnet/apps/python/bindings.h"

namespace effnet::python {

// Once, at the import.
void prepare_locks();

// Whether the interpreter has ended, and the process only waits for the library's work to end too.
bool is_exiting();

// Gives up Python's lock until the end of the scope. No Python object may be touched in it.
class WithoutPython {
 public:
  WithoutPython() { leave_python(); }
  ~WithoutPython() { return_to_python(); }
  WithoutPython(const WithoutPython&) = delete;
  WithoutPython& operator=(const WithoutPython&) = delete;

  // Takes the engine's lock for the rest of the scope.
  void enter_engine();

 private:
  friend class WithPython;
  friend std::shared_ptr<PyObject> keep(nb::object object);

  void leave_python();
  void return_to_python();

  PyThreadState* state_ = nullptr;
  bool is_in_engine_ = false;
  std::vector<PyObject*> dropped_;
};

struct InEngine : WithoutPython {
  InEngine() { enter_engine(); }
};

// For a function that is bound as it is, and takes and gives no Python object.
using Engine = nb::call_guard<InEngine>;

template <class Work>
auto in_engine(const Work& work) {
  const InEngine scope;
  return work();
}

// The reverse, for the library's calls back to Python: it gives up the engine's lock, and takes Python's.
class WithPython {
 public:
  WithPython();
  ~WithPython();
  WithPython(const WithPython&) = delete;
  WithPython& operator=(const WithPython&) = delete;

 private:
  WithoutPython& outer_;
  bool was_in_engine_;
};

// A reference that the library may drop without Python's lock. The object then goes when the thread is back in Python.
std::shared_ptr<PyObject> keep(nb::object object);

}  // namespace effnet::python
