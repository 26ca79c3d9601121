// Recipe keys as flags: batch_size is --batch-size, and a switch such as fuse is --fuse or --no-fuse.
#pragma once

#include <CLI/App.hpp>
#include <string>
#include <vector>

#include "effnet/apps/study/recipe/given_keys.h"

namespace effnet::cli {

// Without the leading hyphens.
std::string flag_name(const RecipeKey& key);

class RecipeFlags {
 public:
  // Every key, and --recipe.
  void add_all(CLI::App& command);
  // --recipe, and the keys that bear on classical classifiers, but for `classifier` itself.
  void add_classical(CLI::App& command);
  void add(CLI::App& command, const std::vector<std::string_view>& names);
  void add(CLI::App& command, KeyGroup group);
  void add_recipe_option(CLI::App& command);

  // `base`, then what --recipe sets, then the flags.
  Recipe recipe(Recipe base = {}) const { return given_.over(std::move(base)); }
  const GivenKeys& given() const { return given_; }

 private:
  void add(CLI::App& command, const RecipeKey& key);

  GivenKeys given_;
};

}  // namespace effnet::cli
