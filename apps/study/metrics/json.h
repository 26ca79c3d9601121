// Metrics as JSON. An undefined figure is null, and an infinite one is the string "Infinity".
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "effnet/apps/study/metrics/metrics.h"

namespace effnet::metrics {

using Json = nlohmann::ordered_json;

// Each figure is a plain number under its own key; its interval is under that key in the neighbouring "intervals".
Json as_json(const Metrics& metrics, bool with_curves = true);
Json as_json(double figure);

// Indented, with each list of plain values on one line, and a final newline. Bytes that are not UTF-8, as in a file
// name from another system, become U+FFFD where Json::dump() would throw.
std::string dump(const Json& document);

// The text with that same replacement.
std::string valid_utf8(std::string_view text);

}  // namespace effnet::metrics
