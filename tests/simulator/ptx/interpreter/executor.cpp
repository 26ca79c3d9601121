// The interpreter as the runtime's executor. A program's object files from nvcc tell it which host address stands for
// which kernel, through the same calls that they would make to CUDA's runtime.
#include "effnet/tests/simulator/runtime/executor.h"

#include <cstdlib>
#include <cstring>
#include <iostream>

#include "effnet/tests/simulator/ptx/interpreter/catalogue.h"
#include "effnet/tests/simulator/ptx/interpreter/scheduler.h"
#include "effnet/tests/simulator/runtime/machine.h"

namespace effnet::simulator {
namespace {

struct Kernel {
  const char* symbol;
  std::string name;
  std::map<int, ptx::Program> programs;  // by architecture
};

std::map<const void*, Kernel>& registered_kernels() {
  static auto& instance = *new std::map<const void*, Kernel>;
  return instance;
}

const ptx::KernelSource& source_of(const void* kernel, int architecture) {
  const auto& sources = ptx::catalogue(architecture);
  const auto found = sources.find(name_of(kernel));
  if (found != sources.end()) return found->second;
  throw Fault("there is no PTX of " + name_of(kernel) + " for sm_" + std::to_string(architecture));
}

const ptx::Program& program_of(const void* kernel, int architecture) {
  auto& programs = registered_kernels().at(kernel).programs;
  if (!programs.contains(architecture)) {
    const ptx::KernelSource& source = source_of(kernel, architecture);
    programs.emplace(architecture, ptx::decode(source.text, source.declarations));
  }
  return programs[architecture];
}

// A wrong name ends the program, as `--device auto` would take an Error for a reason to use the CPU.
template <class Choice>
Choice chosen(const char* variable, const std::string& name, const std::map<std::string, Choice>& choices) {
  if (choices.contains(name)) return choices.at(name);
  std::cerr << variable << " is " << name << ", which is none of:";
  for (const auto& choice : choices) std::cerr << " " << choice.first;
  std::cerr << std::endl;
  std::_Exit(2);
}

}  // namespace

CardModel first_card() {
  const char* const name = std::getenv("EFFNET_SIMULATE");
  auto card = chosen<CardModel>("EFFNET_SIMULATE", name != nullptr ? name : "h100",
                                {{"t4", kT4}, {"a100", kA100}, {"rtx4090", kRtx4090}, {"h100", kH100}});
  if (const char* const defect = std::getenv("EFFNET_DEFECT")) {  // KIND or KIND:KERNEL
    using enum Defect::Kind;
    const size_t length = std::strcspn(defect, ":");
    card.defect = {chosen<Defect::Kind>("EFFNET_DEFECT", {defect, length},
                                        {{"wrong", wrong},
                                         {"nan", nan},
                                         {"graphs", graphs},
                                         {"overlap", overlap},
                                         {"crash", crash},
                                         {"no_cublas", no_cublas}}),
                   defect + length + (defect[length] == ':' ? 1 : 0)};
  }
  return card;
}

std::string name_of(const void* kernel) {
  Kernel& known = registered_kernels().at(kernel);
  if (known.name.empty()) known.name = ptx::readable_name(known.symbol);
  return known.name;
}

KernelResources resources_of(const void* kernel, int architecture) { return source_of(kernel, architecture).resources; }

// The shadow looks up every page that a launch touches.
void forbid(const void* /*address*/, size_t /*bytes*/) {}

}  // namespace effnet::simulator

using namespace effnet::simulator;

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  try {
    const ptx::Program& program = program_of(func, current_architecture());
    std::vector<std::byte> parameters;
    for (const auto& [offset, bytes] : program.parameters) {
      parameters.resize(offset + bytes);
      std::memcpy(&parameters[offset], *args++, bytes);
    }
    parameters.resize(parameters.size() + 16);  // nvcc may load a whole vector for the last field
    return submit(*config, func, [&program, parameters](const Launch& launch, Footprint& footprint) {
      footprint = ptx::run(program, launch, parameters);
    });
  } catch (const Fault& fault) {
    return fail(fault.what() + (", in " + name_of(func)));
  }
}

extern "C" {

void __cudaRegisterFunction(void** /*module*/, const char* host_function, char* /*device_function*/, const char* symbol,
                            int /*limit*/, uint3* /*thread*/, uint3* /*block*/, dim3* /*threads*/, dim3* /*grid*/,
                            int* /*warp_size*/) {
  registered_kernels()[host_function] = {symbol};
}

void** __cudaRegisterFatBinary(void* /*binary*/) {
  static void* module = nullptr;
  return &module;
}
void __cudaRegisterFatBinaryEnd(void** /*module*/) {}
void __cudaUnregisterFatBinary(void** /*module*/) {}

// nvcc's stubs for kernel<<<...>>>() refer to these, and effnet launches nothing that way.
unsigned __cudaPushCallConfiguration(dim3 /*grid*/, dim3 /*threads*/, size_t /*shared*/, CUstream_st* /*stream*/) {
  throw Fault(
      "the simulator cannot follow kernel<<<...>>>(). Write gpu.launch(kernel, grid, block, shared_bytes, ...)");
}
void __cudaGetKernel() { std::abort(); }
void __cudaLaunchKernel() { std::abort(); }
void __cudaPopCallConfiguration() { std::abort(); }
cudaError_t cudaLaunchKernel(const void* /*func*/, dim3 /*grid*/, dim3 /*threads*/, void** /*args*/, size_t /*shared*/,
                             cudaStream_t /*stream*/) {
  std::abort();
}
}
