// What timm and transformers tell of their models.
#include <cmath>
#include <set>

#include "effnet/models/backbones/registry.h"
#include "effnet/models/weights/description.h"
#include "effnet/models/weights/field.h"
#include "effnet/tensor/io/json.h"

namespace effnet {
namespace {

using Json = nlohmann::json;

constexpr const char* kTrainingKey = "timm_arguments";

// From a list, or a table from numbers to names. A class without a name gets its number, and so does a repeated name:
// ImageNet has two cranes.
std::vector<std::string> label_names(const Field& labels, int classes) {
  if (classes > kMaxClasses) throw Error(fmt::format("it has {} classes, and the limit is {}", classes, kMaxClasses));
  if (classes == 1 && labels.json.size() == 2) classes = 2;  // the two sides of one logit
  labels.require(labels.json.is_object() || (labels.json.is_array() && std::ssize(labels.json) == classes),
                 fmt::format("the names of {} classes", classes));
  std::vector<std::string> names;
  std::set<std::string> taken;
  for (int index = 0; index < classes; ++index) {
    const std::string number = std::to_string(index);
    std::string name = labels.json.is_array() ? Field{labels.json.at(index), labels.key}.text()
                                              : labels.text_or(number.c_str(), number.c_str());
    if (!taken.insert(name).second) name += fmt::format(" ({})", index);
    names.push_back(name);
  }
  return names;
}

HeadConfig::Pooling global_pooling(const Field& config, const char* key, std::string_view average) {
  return config.has(key) ? config[key].choice<HeadConfig::Pooling>(std::array<std::string_view, 2>{average, "max"})
                         : HeadConfig::Pooling::average;
}

int timm_input_size(const Field& input_size) {
  const std::vector<int> size = input_size.list(&Field::count);
  input_size.require(size.size() == 3 && (size[0] == 1 || size[0] == 3) && size[1] == size[2],
                     "one or three channels and a square");
  return size[1];
}

Preprocessing timm_preprocessing(const Field& config) {
  Preprocessing preprocessing{.size = timm_input_size(config["input_size"]),
                              .fit = Fit::crop,
                              .crop_fraction = config.number_or("crop_pct", 0.875),
                              .interpolation = config["interpolation"].choice<Interpolation>(kInterpolationNames),
                              .mean = config["mean"].colours(),
                              .deviation = config["std"].colours()};
  if (const std::string mode = config.text_or("crop_mode", "center"); mode != "center") {
    config["crop_mode"].require(mode == "squash" && preprocessing.crop_fraction == 1,
                                "center, or squash with a crop_pct of 1");
    preprocessing.fit = Fit::squash;
  }
  return preprocessing;
}

ModelDescription from_timm_config(const Field& config) {
  // Early files have no pretrained_cfg, and its keys at the top.
  const Field pretrained = config.has("pretrained_cfg") ? config["pretrained_cfg"] : config;
  ModelDescription description{.preprocessing = timm_preprocessing(pretrained)};
  Architecture& architecture = description.architecture;
  architecture.backbone = known_backbone(config["architecture"].text()).name;
  architecture.classes = (config.has("num_classes") ? config : pretrained)["num_classes"].count();
  architecture.head.pooling = global_pooling(config, "global_pool", "avg");
  if (config.has("model_args")) {
    const Field arguments = config["model_args"];
    arguments.require(arguments.json.is_object(), "a table");
    architecture.epsilon = arguments.optional_number("bn_eps");
    // Any other could change what the network computes without changing a shape.
    const std::set<std::string> harmless{"bn_eps",         "bn_momentum", "drop_rate",
                                         "drop_path_rate", "num_classes", "in_chans"};
    for (const auto& [key, value] : arguments.json.get_ref<const Json::object_t&>()) {
      if (!harmless.contains(key)) throw Error(fmt::format("model_args sets {:.80}, which effnet cannot follow", key));
    }
  }
  for (const char* key : {"labels", "label_names"}) {
    // Those in pretrained_cfg outlive the head that they named, if timm gave the model another.
    const bool are_stale = pretrained.has(key) && std::ssize(pretrained[key].json) != architecture.classes &&
                           std::ssize(pretrained[key].json) > 2;
    if (!config.has(key) && (!pretrained.has(key) || are_stale)) continue;
    description.classes = label_names((config.has(key) ? config : pretrained)[key], architecture.classes);
  }
  return description;
}

// transformers leaves out what equals its defaults, which are B7's.
ModelDescription from_transformers_config(const Field& config) {
  config["model_type"].require(config["model_type"].text() == "efficientnet", "efficientnet");
  const std::string activation = config.text_or("hidden_act", "swish");
  if (activation != "silu" && activation != "swish") config["hidden_act"].require(false, "swish");
  if (config.has("strides")) {
    config["strides"].require(config["strides"].list(&Field::count) == std::vector{1, 2, 2, 2, 1, 2, 1},
                              "EfficientNet's own");
  }

  ModelDescription description;
  Architecture& architecture = description.architecture;
  const double width = config.number_or("width_coefficient", 2.0), depth = config.number_or("depth_coefficient", 3.1);
  architecture = {.backbone = "tf_efficientnet_b0", .width = width, .depth = depth};
  for (const KnownBackbone& known : known_backbones()) {
    if (known.name.starts_with("tf_efficientnet_b") && known.width == width && known.depth == depth)
      architecture = {known.name};
  }
  if (config.number_or("batch_norm_eps", 1e-3) != 1e-3) architecture.epsilon = config["batch_norm_eps"].number();
  architecture.head.pooling = global_pooling(config, "pooling_type", "mean");
  architecture.classes = config.has("id2label") ? static_cast<int>(config["id2label"].json.size()) : 2;
  if (config.has("id2label")) description.classes = label_names(config["id2label"], architecture.classes);
  description.preprocessing.size = config.has("image_size") ? config["image_size"].count() : 600;
  return description;
}

int square_side(const Field& size) {
  if (size.json.is_number()) return size.count();
  size.require(size.has("height") && size["height"].count() == size["width"].count(), "a square");
  return size["height"].count();
}

}  // namespace

std::string trained_backbone(const Metadata& metadata) {
  if (!metadata.contains(kTrainingKey)) return {};
  const Json json = parse_json_object(metadata.at(kTrainingKey), kTrainingKey);
  const std::string name = Field{json}.text_or("model", "");
  const KnownBackbone* known = find_backbone(std::filesystem::path(name).stem().string());  // without owner and tag
  return known != nullptr ? known->name : "";
}

void apply_training_arguments(const Metadata& metadata, ModelDescription& description) {
  if (!metadata.contains(kTrainingKey)) return;
  const Json json = parse_json_object(metadata.at(kTrainingKey), kTrainingKey);
  const Field given{json};
  Preprocessing& input = description.preprocessing;
  if (given.has("img_size")) input.size = given["img_size"].count();
  if (given.has("input_size")) input.size = timm_input_size(given["input_size"]);
  if (given.has("mean")) input.mean = given["mean"].colours();
  if (given.has("std")) input.deviation = given["std"].colours();
  if (given.has("interpolation"))
    input.interpolation = given["interpolation"].choice<Interpolation>(kInterpolationNames);
  input.crop_fraction = given.number_or("crop_pct", input.crop_fraction);
  if (given.has("bn_eps")) description.architecture.epsilon = given["bn_eps"].number();
  description.architecture.head.pooling = global_pooling(given, "gp", "avg");
}

std::optional<ModelDescription> from_hub_config(std::string_view config) {
  const Json json = parse_json_object(config, "it");
  const Field all{json};
  if (all.has("pretrained_cfg") || (all.has("architecture") && all.has("input_size"))) return from_timm_config(all);
  if (all.has("model_type")) return from_transformers_config(all);
  return std::nullopt;
}

// The processor computes ((pixel * factor - offset) - mean) / deviation, and with include_top divides once more.
Preprocessing from_processor_config(std::string_view config) {
  const Json json = parse_json_object(config, "it");
  const Field all{json};
  Preprocessing preprocessing{.size = square_side(all["size"])};
  if (all.flag_or("do_center_crop", false)) {
    all["crop_size"].require(square_side(all["crop_size"]) == preprocessing.size, "the same as size");
  }
  if (all.has("resample")) {
    constexpr std::array kPillowFilters{Interpolation::nearest, Interpolation::lanczos, Interpolation::bilinear,
                                        Interpolation::bicubic};
    all["resample"].require(all["resample"].count() < std::ssize(kPillowFilters), "0, 1, 2 or 3");
    preprocessing.interpolation = kPillowFilters.at(all["resample"].count());
  }

  const bool rescales = all.flag_or("do_rescale", true), normalizes = all.flag_or("do_normalize", true);
  const double range = 255 * (rescales ? all.number_or("rescale_factor", 1.0 / 255) : 1);
  if (range <= 0) all["rescale_factor"].require(false, "a positive number");
  const double offset = rescales && all.flag_or("rescale_offset", false) ? 1 : 0;
  const int divisions = (normalizes ? 1 : 0) + (all.flag_or("include_top", true) ? 1 : 0);
  const std::array<float, 3> mean = all["image_mean"].colours(), deviation = all["image_std"].colours();
  for (int c = 0; c < 3; ++c) {
    preprocessing.mean[c] = static_cast<float>((offset + (normalizes ? mean[c] : 0)) / range);
    preprocessing.deviation[c] = static_cast<float>(std::pow(deviation[c], divisions) / range);
  }
  return preprocessing;
}

}  // namespace effnet
