// The settings that a user has named, as flags or as Python's keywords, and which keys each job takes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "effnet/apps/study/recipe/recipe.h"

namespace effnet {

struct GivenKeys {
  std::string recipe;                              // a built-in one or a TOML file; may be empty
  std::map<const RecipeKey*, std::string> values;  // as RecipeKey::set() takes them

  // `base`, then what `recipe` sets, then the values. Throws a UsageError unless the result is valid.
  Recipe over(Recipe base = {}) const;
  std::vector<std::string> names() const;
};

enum class KeyUse : uint8_t {
  training,    // all of them
  external,    // those in which an external set may differ from a run's data
  evaluation,  // of a stored model
  audit,
  listing,     // the images of a table
  prediction,  // with a stored model
  new_model,   // that is yet to be trained
};

std::vector<std::string_view> keys_for(KeyUse use);

}  // namespace effnet
