// Any text, as a model's metadata or as either configuration file, is refused with an Error or gives a description.
// One from metadata survives being written and read again.
#include <cstdlib>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/weights/description.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace effnet;
  const std::string text(reinterpret_cast<const char*>(data), size);
  const auto unless_refused = [](const auto& read) {
    try {
      read();
    } catch (const Error&) {
    }
  };
  unless_refused([&] { from_hub_config(text); });
  unless_refused([&] { from_processor_config(text); });
  std::optional<ModelDescription> description;
  unless_refused([&] { description = from_metadata({{"effnet_format", "1"}, {"effnet_model", text}}); });
  if (description && from_metadata(to_metadata(*description)) != description) std::abort();
  return 0;
}
