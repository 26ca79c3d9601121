#include "effnet/models/weights/description.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/tensor/io/json.h"

namespace effnet {
namespace {

using Json = nlohmann::json;

constexpr const char* kVersionKey = "effnet_format";
constexpr const char* kDescriptionKey = "effnet_model";
constexpr const char* kThresholdKey = "effnet_threshold";
constexpr const char* kTrainingKey = "timm_arguments";

// A JSON value that knows its key, so that a wrong one can be named.
struct Field {
  const Json& json;
  std::string key;

  bool has(const char* name) const { return json.contains(name) && !json.at(name).is_null(); }
  Field operator[](const char* name) const {
    if (!has(name)) throw Error(fmt::format("{} is missing", name));
    return {json.at(name), name};
  }
  void require(bool good, std::string_view expected) const {
    if (!good) throw Error(fmt::format("{} is {:.80}, and effnet needs {}", key, json.dump(), expected));
  }

  double number() const {
    require(json.is_number(), "a number");
    return json.get<double>();
  }
  double number_or(const char* name, double otherwise) const { return has(name) ? (*this)[name].number() : otherwise; }
  std::optional<double> optional_number(const char* name) const {
    return has(name) ? std::optional((*this)[name].number()) : std::nullopt;
  }
  int count() const {
    require(json.is_number_unsigned() && number() <= 1e9, "a whole number up to a billion");
    return json.get<int>();
  }
  bool flag() const {
    require(json.is_boolean(), "true or false");
    return json.get<bool>();
  }
  bool flag_or(const char* name, bool otherwise) const { return has(name) ? (*this)[name].flag() : otherwise; }
  std::string text() const {
    require(json.is_string(), "a string");
    return json.get<std::string>();
  }
  std::string text_or(const char* name, const char* otherwise) const {
    return has(name) ? (*this)[name].text() : otherwise;
  }

  template <class Item>
  std::vector<Item> list(Item (Field::*read)() const) const {
    require(json.is_array(), "a list");
    std::vector<Item> items;
    for (const Json& item : json) items.push_back((Field{item, "an item of " + key}.*read)());
    return items;
  }
  std::array<float, 3> colours() const {
    std::vector<double> values = json.is_number() ? std::vector{number()} : list(&Field::number);
    if (values.size() == 1) values = std::vector(3, values[0]);
    require(values.size() == 3, "one number each for red, green and blue");
    return {static_cast<float>(values[0]), static_cast<float>(values[1]), static_cast<float>(values[2])};
  }
  template <class Enum, size_t Count>
  Enum choice(const std::array<std::string_view, Count>& names) const {
    const auto found = std::find(names.begin(), names.end(), text());
    std::string expected = "one of:";
    for (const std::string_view name : names) expected += fmt::format(" {}", name);
    require(found != names.end(), expected);
    return static_cast<Enum>(found - names.begin());
  }
};

template <class Enum, size_t Count>
std::string spelled(Enum choice, const std::array<std::string_view, Count>& names) {
  return std::string(names.at(static_cast<size_t>(choice)));
}

// 0.2 rather than 0.20000000298023224.
Json shortest(float value) { return Json::parse(fmt::format("{}", value)); }
Json shortest(const std::array<float, 3>& values) {
  return {shortest(values[0]), shortest(values[1]), shortest(values[2])};
}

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
    if (known.name.starts_with("tf_") && known.width == width && known.depth == depth) architecture = {known.name};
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

void validate_classes(const std::vector<std::string>& classes) {
  std::set<std::string_view> taken;
  for (const std::string& name : classes) {
    if (!taken.insert(name).second) throw UsageError(fmt::format("two classes have the name {:.200}", name));
    try {
      Json(name).dump();
    } catch (const Json::type_error&) {
      throw UsageError(fmt::format("the name of the class {} is not UTF-8. Rename it", name));
    }
  }
}

void validate(const ModelDescription& description) {
  const auto require = [](bool good, std::string_view otherwise) {
    if (!good) throw UsageError(std::string(otherwise));
  };
  const Architecture& architecture = description.architecture;
  validate(architecture);
  require(std::ssize(description.classes) == architecture.classes,
          fmt::format("there are {} class names for {} outputs", description.classes.size(), architecture.classes));
  validate_classes(description.classes);

  const Preprocessing& preprocessing = description.preprocessing;
  require(preprocessing.size > 0 && preprocessing.size <= kMaxInputSize,
          fmt::format("the input size is {}, and must be from 1 to {}", preprocessing.size, kMaxInputSize));
  require(architecture.head.pooling != HeadConfig::Pooling::window || architecture.size == preprocessing.size,
          fmt::format("the head pools in windows and was built for the size {}, not {}", architecture.size,
                      preprocessing.size));
  require(preprocessing.crop_fraction >= 0.25 && preprocessing.crop_fraction <= 1,
          fmt::format("the crop fraction is {}, and must be from 0.25 to 1", preprocessing.crop_fraction));
  for (int c = 0; c < 3; ++c) {
    require(std::isfinite(preprocessing.mean[c]) && std::isnormal(preprocessing.deviation[c]) &&
                preprocessing.deviation[c] > 0,
            "the mean of the normalisation must be finite, and its deviation positive");
  }
}

Metadata to_metadata(const ModelDescription& description) {
  validate(description);
  const auto& [architecture, classes, preprocessing] = description;
  const HeadConfig& head = architecture.head;
  Json json;
  json["classes"] = classes;
  json["architecture"] = {{"backbone", architecture.backbone},
                          {"stochastic_depth", shortest(architecture.stochastic_depth)},
                          {"output", spelled(architecture.output, kOutputNames)}};
  if (architecture.width) json["architecture"]["width"] = *architecture.width;
  if (architecture.depth) json["architecture"]["depth"] = *architecture.depth;
  if (architecture.epsilon) json["architecture"]["epsilon"] = *architecture.epsilon;
  json["architecture"]["head"] = {{"pooling", spelled(head.pooling, kHeadPoolingNames)},
                                  {"window", head.window},
                                  {"hidden", head.hidden},
                                  {"batch_norm", head.batch_norm},
                                  {"activation", spelled(head.activation, kHeadActivationNames)},
                                  {"dropout", shortest(head.dropout)}};
  json["preprocessing"] = {{"size", preprocessing.size},
                           {"fit", spelled(preprocessing.fit, kFitNames)},
                           {"crop_fraction", preprocessing.crop_fraction},
                           {"interpolation", spelled(preprocessing.interpolation, kInterpolationNames)},
                           {"normalization", spelled(preprocessing.normalization, kNormalizationNames)},
                           {"mean", shortest(preprocessing.mean)},
                           {"deviation", shortest(preprocessing.deviation)}};
  // "format" tells Python's libraries that the layouts are PyTorch's.
  return {{"format", "pt"}, {kVersionKey, std::to_string(kModelFormatVersion)}, {kDescriptionKey, json.dump()}};
}

std::optional<ModelDescription> from_metadata(const Metadata& metadata) {
  if (!metadata.contains(kVersionKey)) return std::nullopt;
  if (const std::string& version = metadata.at(kVersionKey); version != std::to_string(kModelFormatVersion)) {
    throw Error(fmt::format("its format has version {:.20}, and this effnet reads up to {}. Install a newer effnet",
                            version, kModelFormatVersion));
  }
  if (!metadata.contains(kDescriptionKey)) throw Error(fmt::format("{} is missing", kDescriptionKey));
  const Json json = parse_json_object(metadata.at(kDescriptionKey), kDescriptionKey);
  const Field all{json}, network = all["architecture"], head = network["head"], input = all["preprocessing"];

  ModelDescription description;
  description.classes = all["classes"].list(&Field::text);
  description.preprocessing = {.size = input["size"].count(),
                               .fit = input["fit"].choice<Fit>(kFitNames),
                               .crop_fraction = input["crop_fraction"].number(),
                               .interpolation = input["interpolation"].choice<Interpolation>(kInterpolationNames),
                               .normalization = input["normalization"].choice<Normalization>(kNormalizationNames),
                               .mean = input["mean"].colours(),
                               .deviation = input["deviation"].colours()};
  Architecture& architecture = description.architecture;
  architecture.backbone = network["backbone"].text();
  architecture.width = network.optional_number("width");
  architecture.depth = network.optional_number("depth");
  architecture.epsilon = network.optional_number("epsilon");
  architecture.stochastic_depth = static_cast<float>(network["stochastic_depth"].number());
  architecture.size = description.preprocessing.size;
  architecture.head.pooling = head["pooling"].choice<HeadConfig::Pooling>(kHeadPoolingNames);
  architecture.head.window = head["window"].count();
  architecture.head.hidden = head["hidden"].list(&Field::count);
  architecture.head.batch_norm = head["batch_norm"].flag();
  architecture.head.activation = head["activation"].choice<HeadConfig::Activation>(kHeadActivationNames);
  architecture.head.dropout = static_cast<float>(head["dropout"].number());
  architecture.classes = static_cast<int>(description.classes.size());
  architecture.output = network["output"].choice<Architecture::Output>(kOutputNames);
  validate(description);
  return description;
}

std::string to_json_text(const Threshold& threshold) {
  return Json{{"positive", threshold.positive},
              {"threshold", threshold.value ? Json(*threshold.value) : Json()},
              {"validation_positives", threshold.validation_positives}}
      .dump();
}

Threshold parse_threshold(std::string_view text, const std::vector<std::string>& classes) {
  const Json json = parse_json_object(text, "the threshold");
  const Field all{json};
  Threshold threshold{all["positive"].text(), all.optional_number("threshold"),
                      all.has("validation_positives") ? all["validation_positives"].count() : 0};
  all["positive"].require(std::ranges::count(classes, threshold.positive) == 1 || threshold == Threshold(),
                          "one of the model's classes");
  return threshold;
}

void add_threshold(Metadata& metadata, const Threshold& threshold) {
  if (!threshold.positive.empty()) metadata[kThresholdKey] = to_json_text(threshold);
}

Threshold threshold_in(const Metadata& metadata, const std::vector<std::string>& classes) {
  return metadata.contains(kThresholdKey) ? parse_threshold(metadata.at(kThresholdKey), classes) : Threshold();
}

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
