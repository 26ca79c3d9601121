// The code that calls MPI, XGBoost or protobuf lies in files of its own, which are loaded at their first use. So a
// program that does not use them neither needs these large libraries nor waits for them to start.
//
// A plugin is the file effnet-NAME.so, beside the command or the library that holds effnet's code. It links nothing of
// effnet, and exports one struct of function pointers, `effnet_plugin`. cmake/targets.cmake builds it.
#pragma once

#include <string>

namespace effnet {

// Throws an Error if the plugin or a library that it needs is missing.
const void* load_plugin(const std::string& name);

template <class Calls>
const Calls& plugin() {
  static const auto* const calls = static_cast<const Calls*>(load_plugin(Calls::kName));
  return *calls;
}

}  // namespace effnet
