#include "effnet/apps/python/locks.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace effnet::python {
namespace {

std::mutex engine;
std::atomic<int> threads_in_library = 0;
std::atomic<bool> has_interpreter_ended = false;
thread_local WithoutPython* open_scope = nullptr;  // null while this thread is in Python

// Python does not wait for its daemon threads, but exit() destroys objects that the library's work uses.
void wait_for_library() {
  has_interpreter_ended = true;
  while (threads_in_library > 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace

void prepare_locks() {
  Py_AtExit(wait_for_library);
  // Only the thread that forks lives on in the child, so the others leave the engine first.
  pthread_atfork([] { engine.lock(); }, [] { engine.unlock(); },
                 [] {
                   engine.unlock();
                   threads_in_library = 0;
                 });
}

bool is_exiting() { return has_interpreter_ended; }

void WithoutPython::leave_python() {
  ++threads_in_library;
  open_scope = this;
  state_ = PyEval_SaveThread();
}

void WithoutPython::enter_engine() {
  engine.lock();
  is_in_engine_ = true;
}

void WithoutPython::return_to_python() {
  if (std::exchange(is_in_engine_, false)) engine.unlock();
  open_scope = nullptr;
  --threads_in_library;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // An interpreter that is ending unwinds the stack of a thread that comes back, which would abort in a destructor.
    while (true) pause();
  }
  for (PyObject* object : std::exchange(dropped_, {})) Py_DECREF(object);
}

WithPython::WithPython() : outer_(*open_scope), was_in_engine_(outer_.is_in_engine_) { outer_.return_to_python(); }

WithPython::~WithPython() {
  outer_.leave_python();
  if (was_in_engine_) outer_.enter_engine();
}

std::shared_ptr<PyObject> keep(nb::object object) {
  return {object.release().ptr(), [](PyObject* kept) {
            if (open_scope != nullptr) return open_scope->dropped_.push_back(kept);
            Py_DECREF(kept);
          }};
}

}  // namespace effnet::python
