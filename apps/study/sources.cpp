#include "effnet/apps/study/sources.h"

#include <set>

#include "effnet/apps/study/run_folder.h"
#include "effnet/apps/study/settings.h"
#include "effnet/data/csv.h"
#include "effnet/data/digest.h"
#include "effnet/data/names.h"

namespace effnet {
namespace {

constexpr std::array kColumnKeys{&Recipe::path_column, &Recipe::label_column, &Recipe::patient_column,
                                 &Recipe::split_column};

std::string heading_key(std::string_view heading) {
  std::string key;
  for (const std::string& word : words_of(heading)) key += word;
  return key;
}

// Every cell that may be a column's heading.
void add_headings(const std::filesystem::path& table, std::set<std::string>& headings) {
  constexpr size_t kFirstRows = 30;
  if (!std::filesystem::is_regular_file(table)) return;
  const std::string text = read_file(table);
  for (const char delimiter : {',', ';', '\t'}) {
    for (const CsvRow& row : parse_csv(text, delimiter, kFirstRows)) {
      for (const std::string& cell : row.cells) headings.insert(heading_key(cell));
    }
  }
}

}  // namespace

std::optional<Recipe> recipe_of_split(const std::filesystem::path& source) {
  const std::filesystem::path file = source.parent_path() / run_files::kRecipe;
  if (source.filename() != run_files::kSplit || !std::filesystem::is_regular_file(file)) return std::nullopt;
  return load_recipe(file);
}

Dataset read_source(const std::filesystem::path& source, Recipe recipe, const SourceUse& use) {
  const std::optional<Recipe> origin = recipe_of_split(source);
  if (origin) {
    for (const auto column : kColumnKeys) (recipe.*column).clear();
    if (recipe.map == origin->map) recipe.map.clear();
    if (recipe.patient_pattern == origin->patient_pattern) recipe.patient_pattern.clear();
    if (recipe.image_root == origin->image_root) recipe.image_root.clear();
  }
  DatasetOptions options = dataset_options(recipe);
  options.allow_absent_classes = use.may_lack_classes;
  Dataset set = use.digest.empty() ? read_dataset(source, options) : read_dataset_again(use.digest, source, options);
  // Its patients are group numbers, which say nothing about the patients of another set.
  if (origin) std::ranges::fill(set.patient_keys, 0);
  return set;
}

Recipe without_foreign_columns(Recipe recipe, const std::filesystem::path& source) {
  if (std::ranges::all_of(kColumnKeys, [&](auto column) { return (recipe.*column).empty(); })) return recipe;
  std::set<std::string> headings;
  add_headings(source, headings);
  std::error_code not_a_folder;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source, not_a_folder)) {
    const std::string ending = folded(entry.path().extension().string());
    if (ending == ".csv" || ending == ".tsv") add_headings(entry, headings);
  }
  for (const auto column : kColumnKeys) {
    if (!headings.contains(heading_key(recipe.*column))) (recipe.*column).clear();
  }
  return recipe;
}

}  // namespace effnet
