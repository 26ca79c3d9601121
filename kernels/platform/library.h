// A shared library that is loaded at its first use. A program that linked NVIDIA's would need them all to start, and
// would map a gigabyte to train on the CPU.
#pragma once

#include <dlfcn.h>

#include <string>

#include "effnet/kernels/platform/error.h"

namespace effnet::kernels {

struct Library {
  std::string name, file;
  std::string folder;  // where the build found it; tried after the system's own places

  // Null if the library is missing.
  void* open() const {
    void* library = dlopen(file.c_str(), RTLD_LAZY);
    return library != nullptr ? library : dlopen((folder + "/" + file).c_str(), RTLD_LAZY);
  }

  // Throws an Error if the library or the function is missing.
  void* find(const char* function) const {
    void* library = open();
    if (void* address = library != nullptr ? dlsym(library, function) : nullptr) return address;
    throw Error("cannot load " + name + " (" + dlerror() + "). Install it, or add its folder to LD_LIBRARY_PATH");
  }
};

}  // namespace effnet::kernels
