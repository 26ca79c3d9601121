// Reads the sets that a command names, with the recipe's options.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/data/dataset/dataset.h"

namespace effnet {

// If `source` is a run's split.csv, the recipe beside it.
std::optional<Recipe> recipe_of_split(const std::filesystem::path& source);

struct SourceUse {
  bool may_lack_classes = false;  // as DatasetOptions::allow_absent_classes
  std::string digest;             // of the set, if a run that resumes has written one
};

// A run's split.csv has columns of its own, and its classes are renamed already. So the options that made it are not
// applied to it a second time.
Dataset read_source(const std::filesystem::path& source, Recipe recipe, const SourceUse& use = {});

// For a recipe that was written for another set: the same without the columns that no table of `source` has.
Recipe without_foreign_columns(Recipe recipe, const std::filesystem::path& source);

}  // namespace effnet
