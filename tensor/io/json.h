// JSON from files that nobody has vouched for.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace effnet {

// A parsed document takes up to 30 times the memory of its text. EfficientNet-B7's list of tensors takes 0.1 MiB.
constexpr size_t kMaxJsonBytes = size_t{8} << 20;
constexpr int kMaxJsonDepth = 16;

// Throws an Error that starts with `what`, unless the text is a JSON object within the limits.
nlohmann::json parse_json_object(std::string_view text, std::string_view what);

}  // namespace effnet
