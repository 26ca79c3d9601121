// The host shim as the runtime's executor. It knows nothing of registers, and leaves the footprints empty.
#include "effnet/tests/simulator/runtime/executor.h"

#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>

#include "effnet/tests/simulator/shim/machine/block.h"

// LeakSanitizer needs ptrace, which containers often forbid. Fake stacks would cost every fiber a megabyte.
extern "C" const char* __asan_default_options() { return "detect_leaks=0:detect_stack_use_after_return=0"; }

namespace effnet::simulator {

CardModel first_card() { return {}; }

std::string name_of(const void* kernel) {
  std::array<char, 1024> name{};
  // It expects a return address, and looks at the byte before.
  __sanitizer_symbolize_pc(const_cast<char*>(static_cast<const char*>(kernel)) + 1, "%f", name.data(), name.size());
  return name.data();
}

KernelResources resources_of(const void* /*kernel*/, int /*architecture*/) {
  return {.registers = 64, .most_threads = 1024};
}

void forbid(const void* address, size_t bytes) { __asan_poison_memory_region(address, bytes); }

}  // namespace effnet::simulator

cudaError_t effnet::shim::launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  return simulator::submit(config, kernel,
                           [thread = std::move(thread)](const Launch& launch, simulator::Footprint& /*footprint*/) {
                             static Block& block = *new Block;  // devices outlive every destructor
                             block.has_waited = false;
                             for (uint64_t number = 0; number < launch.block_count(); ++number)
                               block.run(launch, thread, number);
                             if (!block.has_waited) throw Fault("begin_dependent_work() is missing");
                           });
}
