#include "effnet/apps/study/trial_plan.h"

#include <fmt/core.h>

#include <array>
#include <set>

#include "effnet/kernels/error.h"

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

std::vector<TrialPlan> sweep_rows(const RunPlan& plan) {
  if (plan.recipe.folds > 0 || plan.recipe.seeds > 1) {
    throw UsageError("a sweep fits one model a row. Pass --folds 0 and --seeds 1; to repeat rows, add --vary seed=0,1,2");
  }
  std::vector<TrialPlan> rows{{.recipe = plan.recipe}};
  std::set<std::string_view> varied;
  for (const std::string& variation : plan.variations) {
    const size_t equals = variation.find('=');
    if (equals == std::string::npos) throw UsageError(fmt::format("--vary takes KEY=A,B,..., not \"{}\"", variation));
    const RecipeKey& key = recipe_key(variation.substr(0, equals));
    if (key.group == KeyGroup::protocol) throw UsageError(fmt::format("{} belongs to the whole sweep, and cannot vary", key.name));
    if (!varied.insert(key.name).second) throw UsageError(fmt::format("{} is varied twice", key.name));
    const std::vector<std::string> values = split_values(variation.substr(equals + 1));
    if (rows.size() * values.size() > kMostRows) throw UsageError(fmt::format("a sweep has at most {} rows", kMostRows));

    std::vector<TrialPlan> combined;
    for (const TrialPlan& before : rows) {
      for (size_t i = 0; i < values.size(); ++i) {
        TrialPlan& row = combined.emplace_back(before);
        key.set(row.recipe, values[i]);
        const std::string shown = is_local_path(key, row.recipe) ? fmt::format("path {}", i + 1) : key.text(row.recipe);
        row.name += fmt::format("{}{}={}", row.name.empty() ? "" : " ", key.name, shown);
      }
    }
    rows = std::move(combined);
  }
  for (size_t i = 0; i < rows.size(); ++i) rows[i].folder = fmt::format("row-{}", i + 1);
  return rows;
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
        Recipe& recipe = trials.emplace_back(TrialPlan{std::to_string(seed), fmt::format("seed-{}", seed), plan.recipe}).recipe;
        recipe.seed = seed;
        recipe.seeds = 1;
      }
  }
  for (const TrialPlan& trial : trials) validate(trial.recipe);
  return trials;
}

bool is_local_path(const RecipeKey& key, const Recipe& recipe) {
  std::error_code ignored;
  return (key.name == "image_root" && !recipe.image_root.empty()) || (key.name == "weights" && std::filesystem::exists(recipe.weights, ignored));
}

}  // namespace effnet
