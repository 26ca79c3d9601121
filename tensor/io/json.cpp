#include "effnet/tensor/io/json.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

// The parser's own callback could tell, but makes it take quadratic time.
bool is_nested_too_deeply(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

nlohmann::json parse_json_object(std::string_view text, std::string_view what) {
  if (text.size() > kMaxJsonBytes) {
    throw Error(fmt::format("{} is longer than the limit of {} MiB", what, kMaxJsonBytes >> 20));
  }
  if (is_nested_too_deeply(text)) {
    throw Error(fmt::format("{} is nested deeper than the limit of {} levels", what, kMaxJsonDepth));
  }
  nlohmann::json document;
  try {
    document = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    throw Error(fmt::format("{} is not valid JSON: {:.200}", what, error.what()));
  }
  if (!document.is_object()) throw Error(fmt::format("{} is not a JSON object", what));
  return document;
}

}  // namespace effnet
