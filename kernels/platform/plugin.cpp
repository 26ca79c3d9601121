#include "effnet/kernels/platform/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"

namespace effnet {

const void* load_plugin(const std::string& name) {
  const std::filesystem::path file = std::filesystem::path(code_file()).replace_filename("effnet-" + name + ".so");
  // The loader would search other folders for a bare name.
  if (!file.is_absolute()) throw Error("cannot find " + file.string() + " without /proc. Mount it");
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (const void* calls = library != nullptr ? dlsym(library, "effnet_plugin") : nullptr) return calls;
  const std::string reason = dlerror();
  throw Error("cannot load " + file.filename().string() + " (" + reason + "). Install effnet again");
}

}  // namespace effnet
