#include "effnet/apps/study/recipe/settings.h"

#include <algorithm>

#include "effnet/apps/study/recipe/suggestion.h"
#include "effnet/apps/study/run/run_folder.h"
#include "effnet/apps/study/train/balance.h"
#include "effnet/layers/ops/loss.h"

namespace effnet {
namespace {

// The enumerator at the place of this key's value among its choices.
template <class Enum>
Enum chosen(const Recipe& recipe, std::string_view name) {
  const RecipeKey& key = recipe_key(name);
  return static_cast<Enum>(std::find(key.choices.begin(), key.choices.end(), key.text(recipe)) - key.choices.begin());
}

const std::string& class_among(const std::vector<std::string>& classes, const std::string& name,
                               const std::string& flag) {
  if (const int index = find_class(classes, name); index >= 0) return classes[index];
  throw UsageError(flag + " names " + name + ", which is not " + list_of_choices({classes.begin(), classes.end()}));
}

}  // namespace

DatasetOptions dataset_options(const Recipe& recipe) {
  DatasetOptions options{.classes = recipe.classes,
                         .path_column = recipe.path_column,
                         .label_column = recipe.label_column,
                         .patient_column = recipe.patient_column,
                         .split_column = recipe.split_column,
                         .image_root = recipe.image_root,
                         .patient_pattern = recipe.patient_pattern};
  for (const std::string& mapping : recipe.map) options.map.push_back(parse_class_mapping(mapping));
  return options;
}

CacheOptions cache_options(const Recipe& recipe, Device device, Monitor& monitor, const Ranks& ranks) {
  return {device, chosen<CachePlace>(recipe, "cache"), recipe.skip_unreadable, monitor.reporter({"decoding", "images"}),
          ranks};
}

SplitOptions split_options(const Recipe& recipe) {
  return {recipe.validation_fraction, recipe.test_fraction, recipe.group_patients, recipe.group_copies,
          static_cast<uint64_t>(recipe.split_seed >= 0 ? recipe.split_seed : recipe.seed)};
}

LoaderOptions training_loader_options(const Recipe& recipe, std::span<const Example> examples, int rank, int ranks) {
  const auto f = [](double value) { return static_cast<float>(value); };
  const Augmentation augmentation{.horizontal_flip = f(recipe.horizontal_flip),
                                  .vertical_flip = f(recipe.vertical_flip),
                                  .rotation = f(recipe.rotation),
                                  .horizontal_shift = f(recipe.horizontal_shift),
                                  .vertical_shift = f(recipe.vertical_shift),
                                  .zoom = f(recipe.zoom),
                                  .crop = f(recipe.crop),
                                  .brightness = f(recipe.brightness),
                                  .contrast = f(recipe.contrast),
                                  .erasing = f(recipe.erasing),
                                  .warp = f(recipe.warp)};
  return {.batch_size = recipe.batch_size,
          .training = true,
          .augmentation = recipe.augment == "all" ? augmentation : Augmentation{},
          .balance = recipe.balance == "upsample" || helps_rare_class(recipe, examples),
          .repeat_augmentation = recipe.augment != "none" ? augmentation : Augmentation{},
          .seed = static_cast<uint64_t>(recipe.seed),
          .part = rank,
          .parts = ranks};
}

Model model_for(const Recipe& recipe, const std::vector<std::string>& classes, Monitor& monitor) {
  const auto if_set = [](double value) { return value > 0 ? std::optional(value) : std::nullopt; };
  const Architecture architecture{.backbone = recipe.model,
                                  .width = if_set(recipe.width),
                                  .depth = if_set(recipe.depth),
                                  .stochastic_depth = static_cast<float>(recipe.stochastic_depth),
                                  .size = recipe.size,
                                  .head = {.pooling = chosen<HeadConfig::Pooling>(recipe, "pooling"),
                                           .window = recipe.pool_window,
                                           .hidden = recipe.hidden,
                                           .batch_norm = recipe.head_batch_norm,
                                           .activation = chosen<HeadConfig::Activation>(recipe, "activation"),
                                           .dropout = static_cast<float>(recipe.dropout)},
                                  .output = chosen<Architecture::Output>(recipe, "output")};
  Model model = new_model({architecture, classes, recipe.weights, static_cast<uint64_t>(recipe.seed),
                           monitor.reporter({"downloading", "bytes"}), recipe.keep_head ? find_class : nullptr});

  Preprocessing& input = model.preprocessing;
  if (recipe.normalization == "weights") return model;
  input.normalization = recipe.normalization == "min_max" ? Normalization::min_max : Normalization::standard;
  const bool imagenet = recipe.normalization == "imagenet";
  input.mean = imagenet ? Preprocessing().mean : std::array{0.F, 0.F, 0.F};
  input.deviation = imagenet ? Preprocessing().deviation : std::array{1.F, 1.F, 1.F};
  return model;
}

Model stored_model(const std::string& source, const Recipe& recipe, Device device, Monitor& monitor) {
  Model model = open_model(source, {recipe.model, monitor.reporter({"downloading", "bytes"})});
  if (model.threshold.positive.empty()) model.threshold = run_threshold(source, model.classes);
  model.network->to(device);
  return model;
}

std::unique_ptr<Optimizer> optimizer_for(const Recipe& recipe, const Module& network) {
  const std::vector<Tensor> parameters = network.parameters();
  const AdamOptions adam{
      .learning_rate = recipe.lr, .weight_decay = recipe.weight_decay, .max_gradient_norm = recipe.clip};
  if (recipe.optimizer == "adamw") return std::make_unique<AdamW>(parameters, adam);
  if (recipe.optimizer == "adam") return std::make_unique<Adam>(parameters, adam);
  if (recipe.optimizer == "sgd") {
    return std::make_unique<Sgd>(
        parameters, Sgd::Options{recipe.lr, recipe.momentum, recipe.nesterov, recipe.weight_decay, recipe.clip});
  }
  RmsProp::Options rmsprop{.learning_rate = recipe.lr,
                           .momentum = recipe.momentum,
                           .weight_decay = recipe.weight_decay,
                           .max_gradient_norm = recipe.clip};
  if (recipe.optimizer == "rmsprop_tf") {  // as EfficientNet was trained
    rmsprop.variant = RmsProp::Variant::tensorflow;
    rmsprop.alpha = 0.9;
    rmsprop.epsilon = 1e-3;
  }
  return std::make_unique<RmsProp>(parameters, rmsprop);
}

Tensor loss_for(const Recipe& recipe, const Tensor& logits, const Tensor& labels, const Tensor& class_weights) {
  const LossOptions options{static_cast<float>(recipe.label_smoothing), class_weights};
  if (recipe.loss == "squared_error") return softmax_squared_error(logits, labels, options);
  return recipe.output == "sigmoid" ? sigmoid_cross_entropy(logits, labels, options)
                                    : cross_entropy(logits, labels, options);
}

std::string positive_class(const Recipe& recipe, const std::vector<std::string>& classes) {
  return recipe.positive.empty() ? "" : class_among(classes, recipe.positive, "--positive");
}

void check_chosen_classes(const Recipe& recipe, const std::vector<std::string>& classes) {
  for (const std::string& name : recipe.classes) class_among(classes, name, "--classes");
}

// A new head and the batch-norm statistics need well over a hundred steps, however few the images. With many rare
// classes, repeats make an epoch many times as long, so fewer epochs keep the work within twice the usual.
int epochs_for(const Recipe& recipe, const Loader& loader, size_t examples) {
  if (recipe.epochs > 0) return recipe.epochs;
  const int affordable = static_cast<int>(20 * examples / std::max(loader.example_count(), 1));
  const int least = recipe.balance == "auto" ? std::clamp(affordable, 2, 10) : 10;
  return std::clamp(kernels::ceil_div(140, loader.batch_count()), least, 50);
}

}  // namespace effnet
