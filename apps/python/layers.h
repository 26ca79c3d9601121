// A module of the library, as Python holds it.
#pragma once

#include "effnet/apps/python/arrays.h"
#include "effnet/layers/modules/module.h"

namespace effnet::python {

struct Layer {
  std::shared_ptr<Module> module;
};

}  // namespace effnet::python
