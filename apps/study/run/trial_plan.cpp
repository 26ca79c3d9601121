#include "effnet/apps/study/run/trial_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "effnet/apps/study/features/features.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/models/classical/pipeline.h"

namespace effnet {
namespace {

constexpr size_t kMostRows = 1000;

// At the commas that are outside brackets, so that a value may be a list.
std::vector<std::string> split_values(std::string_view text) {
  std::vector<std::string> values(1);
  int depth = 0;
  for (const char letter : text) {
    depth += letter == '[' ? 1 : (letter == ']' ? -1 : 0);
    if (letter == ',' && depth == 0) {
      values.emplace_back();
    } else if (letter != ' ' || !values.back().empty()) {
      values.back() += letter;
    }
  }
  return values;
}

constexpr std::string_view kVaryRecipe = "recipe=";

// What the sweep starts from, before any key varies: the plan's recipe, or a row for each of recipe=A,B,...
std::vector<TrialPlan> recipe_rows(const RunPlan& plan) {
  std::vector<TrialPlan> rows;
  for (const std::string& variation : plan.variations) {
    if (!variation.starts_with(kVaryRecipe)) continue;
    if (!rows.empty()) throw UsageError("recipe is varied twice");
    for (const std::string& name : split_values(variation.substr(kVaryRecipe.size()))) {
      const bool is_built_in =
          std::ranges::count(built_in_recipes(), name, &BuiltInRecipe::name) > 0 || name == "default";
      TrialPlan row{fmt::format("recipe={}", is_built_in ? name : fmt::format("path {}", rows.size() + 1)),
                    {},
                    name == "default" ? plan.defaults() : load_recipe(name, plan.recipe)};
      for (const RecipeKey& key : recipe_keys()) {
        const bool of_sweep = key.group == KeyGroup::protocol || key.group == KeyGroup::machine;
        if (!of_sweep && std::ranges::count(plan.fixed_keys, key.name) == 0) continue;
        std::visit([&](auto field) { row.recipe.*field = plan.recipe.*field; }, key.field);
      }
      rows.push_back(std::move(row));
    }
  }
  if (rows.empty()) rows.push_back({.recipe = plan.recipe});
  return rows;
}

std::vector<TrialPlan> sweep_rows(const RunPlan& plan) {
  if (plan.recipe.folds > 0 || plan.recipe.seeds > 1) {
    throw UsageError(
        "a sweep fits one model a row. Pass --folds 0 and --seeds 1; to repeat rows, add --vary seed=0,1,2");
  }
  std::vector<TrialPlan> rows = recipe_rows(plan);
  for (TrialPlan& row : rows) row.setting = row.name;
  std::set<std::string_view> varied;
  for (const std::string& variation : plan.variations) {
    if (variation.starts_with(kVaryRecipe)) continue;
    const size_t equals = variation.find('=');
    if (equals == std::string::npos) throw UsageError(fmt::format("--vary takes KEY=A,B,..., not \"{}\"", variation));
    const RecipeKey& key = recipe_key(variation.substr(0, equals));
    if (key.group == KeyGroup::protocol)
      throw UsageError(fmt::format("{} belongs to the whole sweep, and cannot vary", key.name));
    if (!varied.insert(key.name).second) throw UsageError(fmt::format("{} is varied twice", key.name));
    const std::vector<std::string> values = split_values(variation.substr(equals + 1));
    if (rows.size() * values.size() > kMostRows)
      throw UsageError(fmt::format("a sweep has at most {} rows", kMostRows));

    std::vector<TrialPlan> combined;
    for (const TrialPlan& before : rows) {
      for (size_t i = 0; i < values.size(); ++i) {
        TrialPlan& row = combined.emplace_back(before);
        key.set(row.recipe, values[i]);
        const std::string shown = is_local_path(key, row.recipe) ? fmt::format("path {}", i + 1) : key.text(row.recipe);
        row.name += fmt::format("{}{}={}", row.name.empty() ? "" : " ", key.name, shown);
        if (key.name != "seed") row.setting += fmt::format("{}{}={}", row.setting.empty() ? "" : " ", key.name, shown);
        // Rows that compare heads must all start with a new one.
        if (key.group == KeyGroup::head && key.name != "dropout" && !plan.chooses("keep_head"))
          row.recipe.keep_head = false;
      }
    }
    rows = std::move(combined);
  }
  // Seeds are repeats of one setting. With other test images for each, a difference between rows could be the images'.
  const bool has_seeds = varied.contains("seed") && plan.version > 1;
  for (size_t i = 0; i < rows.size(); ++i) {
    TrialPlan& row = rows[i];
    row.folder = fmt::format("row-{}", i + 1);
    if (has_seeds && row.recipe.split_seed < 0) row.recipe.split_seed = plan.recipe.seed;
    if (!has_seeds || row.setting.empty()) row.setting = has_seeds ? "all rows" : "";
  }
  return rows;
}

// What would otherwise stop a sweep only when it got to that row.
void check_classical(const Recipe& recipe) {
  if (!recipe.is_classical()) return;
  const std::string why_not = classical::obstacle(recipe.classical_kind(), 0);
  if (!why_not.empty()) throw Error(why_not);
  for (const std::string& name : recipe.features) {
    if (name != kHsvFeatures) known_backbone(name);
  }
}

}  // namespace

Protocol protocol_of(const RunPlan& plan) {
  if (!plan.variations.empty()) return Protocol::sweep;
  if (plan.recipe.folds > 0) return Protocol::folds;
  return plan.recipe.seeds > 1 ? Protocol::seeds : Protocol::single;
}

std::string trial_word(Protocol protocol) { return std::array{"", "seed", "fold", "row"}[static_cast<int>(protocol)]; }

std::vector<TrialPlan> plan_trials(const RunPlan& plan) {
  validate(plan.recipe);
  std::vector<TrialPlan> trials;
  switch (protocol_of(plan)) {
    case Protocol::single: trials.push_back({.recipe = plan.recipe}); break;
    case Protocol::sweep: trials = sweep_rows(plan); break;
    case Protocol::folds:
      for (int fold = 0; fold < plan.recipe.folds; ++fold) {
        trials.push_back({std::to_string(fold + 1), fmt::format("fold-{}", fold + 1), plan.recipe, fold});
      }
      break;
    case Protocol::seeds:
      for (int seed = plan.recipe.seed; seed < plan.recipe.seed + plan.recipe.seeds; ++seed) {
        Recipe& recipe =
            trials.emplace_back(TrialPlan{std::to_string(seed), fmt::format("seed-{}", seed), plan.recipe}).recipe;
        recipe.seed = seed;
        recipe.seeds = 1;
      }
  }
  for (const TrialPlan& trial : trials) validate(trial.recipe);
  for (const TrialPlan& trial : trials) check_classical(trial.recipe);
  const auto is_classical = [](const TrialPlan& trial) { return trial.recipe.is_classical(); };
  const auto has_features = [](const TrialPlan& trial) { return !trial.recipe.features.empty(); };
  if (std::ranges::any_of(trials, has_features) && std::ranges::none_of(trials, is_classical)) {
    throw UsageError(
        "features are for a classical classifier. Choose one with --classifier, or run `effnet classical`");
  }
  return trials;
}

bool is_local_path(const RecipeKey& key, const Recipe& recipe) {
  std::error_code ignored;
  return (key.name == "image_root" && !recipe.image_root.empty()) ||
         (key.name == "weights" && std::filesystem::exists(recipe.weights, ignored));
}

}  // namespace effnet
