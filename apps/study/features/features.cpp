#include "effnet/apps/study/features/features.h"

#include <fmt/core.h>

#include <algorithm>

#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/stopwatch.h"
#include "effnet/data/image/hsv_statistics.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/tensor/parallel.h"

namespace effnet {
namespace {

Tensor hsv_table(int64_t count, const std::function<Image(int64_t)>& picture) {
  Tensor table = Tensor::empty({count, kHsvStatistics});
  float* rows = table.mutable_data();
  for_each_item(count, [&](int64_t i) { std::ranges::copy(hsv_statistics(picture(i)), rows + i * kHsvStatistics); });
  return table;
}

std::vector<std::string> backbones_of(const Recipe& recipe) {
  return recipe.features.empty() ? std::vector{recipe.model} : recipe.features;
}

// Its head is the smallest there can be, and is never used.
Model feature_network(Recipe keys, const std::string& backbone, Monitor& monitor) {
  keys.model = backbone;
  return model_for(keys, {"0", "1"}, monitor);
}

}  // namespace

Recipe feature_keys(const Recipe& recipe) {
  const bool is_random = std::ranges::any_of(backbones_of(recipe), [&](const std::string& name) {
    return name != kHsvFeatures && !is_pretrained(name, recipe.weights);
  });
  return {.model = recipe.model,
          .weights = recipe.weights,
          .width = recipe.width,
          .depth = recipe.depth,
          .size = recipe.size,
          .normalization = recipe.normalization,
          .fit = recipe.fit,
          .clahe = recipe.clahe,
          .keep_head = false,
          .seed = is_random ? recipe.seed : 0,
          .features = recipe.features};
}

std::string source_name(const FeatureExtractor::Source& source) {
  return source ? source->network->architecture().backbone : kHsvFeatures;
}

FeatureExtractor::FeatureExtractor(std::vector<Source> sources, const Preprocessing& pictures, Device device)
    : sources_(std::move(sources)),
      preprocessing_{.size = pictures.size, .fit = pictures.fit, .clahe = pictures.clahe},
      device_(device) {
  const auto first = std::ranges::find_if(sources_, &Source::has_value);
  if (first != sources_.end()) preprocessing_.interpolation = (*first)->preprocessing.interpolation;
  for (Source& source : sources_) {
    std::unique_ptr<InferenceStep>& inference = inferences_.emplace_back();
    if (!source) continue;
    source->preprocessing.size = pictures.size;
    source->network->to(device);
    source->network->eval();  // before any threads share it
    inference = std::make_unique<InferenceStep>(*source->network, device, InferenceOptions{.features = true});
  }
}

std::shared_ptr<FeatureExtractor> FeatureExtractor::for_recipe(const Recipe& recipe, Device device, Monitor& monitor) {
  std::vector<Source> sources;
  int size = recipe.size;
  const Recipe keys = feature_keys(recipe);
  for (const std::string& name : backbones_of(recipe)) {
    Source& source = sources.emplace_back();
    if (name != kHsvFeatures)
      size = std::max(size, source.emplace(feature_network(keys, name, monitor)).preprocessing.size);
  }
  const Preprocessing pictures{
      .size = size > 0 ? size : Preprocessing().size, .fit = recipe.fit, .clahe = recipe.clahe};
  return std::make_shared<FeatureExtractor>(std::move(sources), pictures, device);
}

std::string FeatureExtractor::name() const {
  std::string joined;
  for (const Source& source : sources_) joined += (joined.empty() ? "" : "+") + source_name(source);
  return joined;
}

std::vector<std::string> FeatureExtractor::column_names() const {
  std::vector<std::string> names;
  for (const Source& source : sources_) {
    if (!source) std::ranges::move(hsv_statistic_names(), std::back_inserter(names));
    const int channels = source ? source->network->backbone().channels() : 0;
    for (int channel = 0; channel < channels; ++channel)
      names.push_back(fmt::format("{}_{}", source_name(source), channel));
  }
  return names;
}

Tensor FeatureExtractor::of_pictures(std::span<const Image> pictures) {
  std::vector<Tensor> parts;
  for (size_t i = 0; i < sources_.size(); ++i) {
    parts.push_back(sources_[i] ? inferences_[i]->logits(to_input(pictures, sources_[i]->preprocessing, device_))
                                : hsv_table(std::ssize(pictures), [&](int64_t index) { return pictures[index]; }));
  }
  return concatenate(parts, 1);
}

const FeatureExtractor::Table& FeatureExtractor::of_set(const LabelledImages& images, const Progress& progress) {
  const std::lock_guard lock(tables_mutex_);
  if (const auto known = tables_.find(&images); known != tables_.end()) return known->second;
  const Stopwatch stopwatch;
  const ImageCache& cache = images.cache();
  const std::vector<Example> all = examples_of(images.set(), images.set().all_indices());
  std::vector<Tensor> parts;
  for (size_t i = 0; i < sources_.size(); ++i) {
    parts.push_back(sources_[i] ? inferences_[i]->logits(cache, all, sources_[i]->preprocessing, progress)
                                : hsv_table(cache.count(), [&](int64_t index) { return cache.image(index); }));
  }
  return tables_[&images] = {concatenate(parts, 1), stopwatch.seconds()};
}

}  // namespace effnet
