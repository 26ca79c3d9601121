// The page that `effnet explain MODEL IMAGE` writes: one file, with no scripts and nothing to fetch.
#pragma once

#include <string>
#include <vector>

#include "effnet/apps/study/explain/changes.h"
#include "effnet/apps/study/explain/journey.h"
#include "effnet/apps/study/explain/survey.h"

namespace effnet::explain {

// The survey is of the model that made the journey.
std::string journey_page(const Journey& journey, const Survey& survey, const std::vector<std::string>& classes,
                         const std::string& image_name, const std::optional<Changes>& changes = {});

}  // namespace effnet::explain
