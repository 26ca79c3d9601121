// The trials whose recipe names a classifier: features of all pictures, then a pipeline on those of the training split.
#include <fmt/core.h>

#include <algorithm>

#include "effnet/apps/study/features/classical_model.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/run/trial_runner.h"
#include "effnet/apps/study/stopwatch.h"
#include "effnet/apps/study/train/balance.h"
#include "effnet/models/backbones/registry.h"

namespace effnet {
namespace {

// Trials that agree in these have the same features.
std::string feature_settings(const Recipe& recipe) {
  std::string settings;
  for (const RecipeKey& key : recipe_keys()) {
    const bool of_group = key.group == KeyGroup::model || key.group == KeyGroup::data || key.group == KeyGroup::machine;
    if (of_group || key.name == "features") settings += key.toml_value(recipe) + "\n";
  }
  return settings;
}

bool has_random_weights(const Recipe& recipe, const FeatureExtractor& extractor) {
  return std::ranges::any_of(extractor.sources(), [&](const FeatureExtractor::Source& source) {
    if (!source) return false;
    return recipe.weights.empty() ? known_backbone(source_name(source)).weights.empty() : recipe.weights == kNoWeights;
  });
}

}  // namespace

TrialResult TrialRunner::run_classical(const TrialPlan& plan, const Machine& machine) {
  const Recipe& recipe = plan.recipe;
  read_data(plan);
  const auto settings = [&] {
    return feature_settings(recipe) + machine.device().name() +
           (has_random_weights(recipe, *extractor_) ? std::to_string(recipe.seed) : "");
  };
  if (!extractor_ || feature_settings_ != settings()) {
    extractor_ = FeatureExtractor::for_recipe(recipe, machine.device(), monitor_);
    feature_settings_ = settings();
  }
  decode(extractor_->preprocessing(), recipe, machine);
  const Partition partition = partition_for(plan);
  const classical::Kind kind = classical::kind_named(recipe.classifier);
  if (const std::string why = classical::obstacle(kind, std::ssize(partition.train)); !why.empty())
    throw TooManyExamples(why);

  TrialResult result{.recipe = recipe};
  result.recipe.positive = positive_class(recipe, data_->set().classes);
  result.recipe.size = extractor_->preprocessing().size;
  if (recipe.features.empty()) result.recipe.model = extractor_->name();
  record_inputs(plan, result.recipe, partition);
  if (!std::exchange(described_, true)) describe_data(partition);

  const Dataset& set = data_->set();
  const FeatureExtractor::Table& table = extractor_->of_set(*data_, monitor_.reporter({"features", "images"}));
  const std::filesystem::path folder = folder_.path() / plan.folder;
  if (is_fitted(plan)) {
    result.fit = parse_fit_state(read_file(folder / run_files::kFit));
    SafetensorsFile stored(folder / kModelFileName);
    finish(result, *ClassicalModel::open(stored, extractor_), plan, partition);
    return result;
  }
  monitor_.note(fmt::format("Fitting {} to {} features ({}) of {} images, with {} for validation and {} for the test.",
                            recipe.classifier, table.features.size(1), extractor_->name(), partition.train.size(),
                            partition.validation.size(), partition.test.size()));
  const Stopwatch stopwatch;
  classical::Examples examples{
      classical::take_rows(table.features, partition.train), {}, static_cast<int>(set.classes.size())};
  for (const int sample : partition.train) examples.labels.push_back(set.samples[sample].label);
  const classical::Settings options{kind, static_cast<uint64_t>(recipe.seed), recipe.neighbours, recipe.trees,
                                    recipe.cost};
  ClassicalModel classifier(extractor_, classical::Pipeline::fit(examples, options), set.classes);
  // By Bayes' rule, these are the probabilities that it would give if all classes were equally common.
  if (const std::vector<Example> learnt = examples_of(set, partition.train); helps_rare_class(recipe, learnt)) {
    monitor_.note("A class is rare, so each class's probability is divided by its share of the training images.");
    classifier.weigh_classes(balancing_weights(learnt, examples.classes).values());
  }
  // Each trial is charged for the features, as if it ran alone. Like a network's time, this leaves out the test split.
  const auto used = static_cast<double>(partition.train.size() + partition.validation.size());
  result.fit.seconds = stopwatch.seconds() + table.seconds * used / set.size();

  classifier.threshold = choose_threshold(classifier, recipe, partition);
  classifier.save(folder / kModelFileName);
  folder_.write(plan.folder / run_files::kFit, to_json_text(result.fit));
  finish(result, classifier, plan, partition);
  return result;
}

}  // namespace effnet
