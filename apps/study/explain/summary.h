// A survey for people and for programs.
#pragma once

#include <string>

#include "effnet/apps/study/explain/survey.h"
#include "effnet/apps/study/metrics/json.h"
#include "effnet/apps/study/report/table.h"

namespace effnet::explain {

// "efficientnet_b0 on 224 x 224 pixels"
std::string title_of(const Survey& survey);
// "56x56x24"
std::string shape_text(const Shape& shape, const char* times = "x");
// "5.29 M", "386 M", "37.7 G"
std::string rounded_count(int64_t count);

enum class Rows : uint8_t { stages, stages_and_blocks };
report::Table cost_table(const Survey& survey, Rows rows);

// The table, and how the network compares with the paper's B0.
std::string as_text(const Survey& survey);
metrics::Json as_json(const Survey& survey);

}  // namespace effnet::explain
