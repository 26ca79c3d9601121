// Takes the place of kernels/cuda/libraries.cpp.
#include "effnet/tests/simulator/runtime/libraries.h"

#include "effnet/kernels/platform/error.h"
#include "effnet/tests/simulator/runtime/machine.h"

using effnet::kernels::cuda::Nvidia;

namespace effnet::simulator {
namespace {

auto& stand_ins() {
  static std::map<Nvidia, std::map<std::string_view, void*>> instance;
  return instance;
}

}  // namespace

StandIn::StandIn(Nvidia library, std::map<std::string_view, void*> functions) {
  stand_ins()[library] = std::move(functions);
}

}  // namespace effnet::simulator

bool effnet::kernels::cuda::is_installed(Nvidia library) {
  const bool is_taken_away =
      library == Nvidia::cublas && simulator::machine().card().model.defect.kind == simulator::Defect::Kind::no_cublas;
  return simulator::stand_ins().contains(library) && !is_taken_away;
}

void* effnet::kernels::cuda::find_in(Nvidia library, const char* function) {
  if (is_installed(library) && simulator::stand_ins()[library].contains(function)) {
    return simulator::stand_ins()[library][function];
  }
  throw Error(std::string("cannot load ") + function + ", which the simulated card does not have");
}
