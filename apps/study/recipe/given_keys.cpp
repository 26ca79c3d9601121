#include "effnet/apps/study/recipe/given_keys.h"

#include <algorithm>

#include "effnet/apps/study/run/run_folder.h"

namespace effnet {
namespace {

bool is_used(const RecipeKey& key, KeyUse use) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, key.name) > 0;
  };
  const bool is_of_machine = key.group == KeyGroup::machine && key.name != "checkpoint_seconds";
  const bool bears_on_network = is_of_machine && key.name != "cache";
  switch (use) {
    case KeyUse::external:
      return is_among({"map", "where", "path_column", "label_column", "patient_column", "patient_pattern",
                       "split_column", "image_root"});
    case KeyUse::evaluation:
      return key.group == KeyGroup::data || is_of_machine || is_among({"model", "positive", "by"});
    case KeyUse::audit: return key.group == KeyGroup::data || key.name == "threads";
    case KeyUse::listing: return is_among({"path_column", "image_root", "where"});
    case KeyUse::prediction: return bears_on_network || is_among({"model", "skip_unreadable"});
    case KeyUse::new_model:
      return key.group == KeyGroup::model || key.group == KeyGroup::head || bears_on_network || key.name == "seed";
    case KeyUse::training: break;
  }
  return true;
}

}  // namespace

Recipe GivenKeys::over(Recipe base) const {
  // A run's recipe lacks the keys that came after it, and ran as if they had the defaults of its time.
  if (const std::filesystem::path file = recipe; file.filename() == run_files::kRecipe) {
    for (const char* top : {"..", "."}) {  // a fold's, a seed's or a row's lies one folder down
      if (const std::optional<RunPlan> run = stored_plan(file.parent_path() / top)) base = run->defaults();
    }
  }
  Recipe result = recipe.empty() ? std::move(base) : load_recipe(recipe, std::move(base));
  for (const auto& [key, text] : values) key->set(result, text);
  validate(result);
  return result;
}

std::vector<std::string> GivenKeys::names() const {
  std::vector<std::string> all;
  all.reserve(values.size());
  for (const auto& [key, text] : values) all.emplace_back(key->name);
  return all;
}

std::vector<std::string_view> keys_for(KeyUse use) {
  std::vector<std::string_view> names;
  for (const RecipeKey& key : recipe_keys()) {
    if (is_used(key, use)) names.push_back(key.name);
  }
  return names;
}

}  // namespace effnet
