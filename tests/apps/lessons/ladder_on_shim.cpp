// Lesson 8 without a card: the host shim runs the ladder's kernels, to check them. Its times would mean nothing.
#include <cstdio>
#include <string_view>

#include "effnet/apps/lessons/ladder/ladder.h"

namespace effnet::ladder {
namespace {

// The slips that a kernel's author makes, which the check must notice.
void skips_the_last_image(Gpu& gpu, const Depthwise& job) {
  Depthwise fewer = job;
  fewer.window.batch = std::max(1, job.window.batch - 1);
  coalesced_depthwise(gpu, fewer);
}

void assumes_centred_padding(Gpu& gpu, const Depthwise& job) {
  Depthwise centred = job;
  centred.window.pad_left = job.window.kernel_width / 2;
  coalesced_depthwise(gpu, centred);
}

bool notices_slips(Device card) {
  return !check_rungs({rung_of("skips an image", skips_the_last_image)}, card) &&
         !check_rungs({rung_of("centres the padding", assumes_centred_padding)}, card);
}

}  // namespace
}  // namespace effnet::ladder

int main(int argc, char** argv) {
  using namespace effnet::ladder;
  try {
    const effnet::Device card = effnet::Device::cuda();
    if (argc > 1 && std::string_view(argv[1]) == "--wrong-kernels") return notices_slips(card) ? 0 : 1;
    std::puts("On the host shim, which checks kernels on the CPU and does not time them:");
    return check_rungs(rungs(card), card) ? 0 : 1;
  } catch (const std::exception& error) {
    std::printf("FAILED: %s\n", error.what());
    return 1;
  }
}
