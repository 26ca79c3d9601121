#include "effnet/models/model.h"

#include <fmt/core.h>

#include <numeric>
#include <set>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/models/noisy_student.h"
#include "effnet/models/weights/imagenet_classes.h"
#include "effnet/models/weights/source.h"

namespace effnet {
namespace {

// Within a small factor, and without building anything.
double rough_value_count(const Architecture& architecture) {
  const KnownBackbone& known = known_backbone(architecture.backbone);
  const double width = architecture.width.value_or(known.width), depth = architecture.depth.value_or(known.depth);
  double count = 0, inputs = std::max(1280 * width, 8.0);
  const Family family = known.family.value_or(efficientnet_family());
  for (const Family::Stage& stage : family.stages) {
    const double narrow = stage.channels * width, taps = stage.fused ? stage.kernel * stage.kernel : 1;
    count += std::ceil(stage.repeats * depth) * (taps + 1) * stage.expansion * narrow * narrow;
  }
  if (architecture.head.pooling == HeadConfig::Pooling::window) {
    const int side = kernels::ceil_div(architecture.size, 32) / architecture.head.window;
    inputs *= side * side;
  }
  for (const int outputs : architecture.head.hidden) {
    count += inputs * outputs;
    inputs = outputs;
  }
  return count + inputs * architecture.classes;
}

// A few bytes of description could otherwise have a network of gigabytes built, only to find its tensors missing.
void refuse_inflated(const WeightSource& source, const Architecture& architecture) {
  validate(architecture);
  double held = 0;
  for (const auto& [name, entry] : source.file.entries()) held += static_cast<double>(element_count(entry.shape));
  const double claimed = rough_value_count(architecture);
  if (claimed < std::max(3e7, 4 * held)) return;
  throw Error(fmt::format("{} is described as a network of about {:.0f} million values, but holds only {:.0f}",
                          source.file.path().string(), claimed / 1e6, held));
}

// A stem for grey pictures, [out][1][k][k], as one that first mixes red, green and blue into grey, as Pillow does.
// The three then need the same normalisation.
Tensor colour_stem(const Tensor& grey, Preprocessing& preprocessing) {
  for (std::array<float, 3>* values : {&preprocessing.mean, &preprocessing.deviation})
    values->fill(static_cast<float>(std::accumulate(values->begin(), values->end(), 0.0) / 3));
  return grey * Tensor::from({1, 3, 1, 1}, {0.299F, 0.587F, 0.114F});
}

// Of the last layer's weight or bias, the rows of these classes.
Tensor rows_for(const WeightSource& source, Tensor stored, const std::vector<int>& classes) {
  if (stored.rank() == 0) return stored;
  if (source.has_one_logit) stored = concatenate({Tensor::zeros(stored.shape()), stored}, 0);
  if (stored.size(0) != std::ssize(classes) || std::ranges::is_sorted(classes)) return stored;
  const std::vector<float> values = stored.values();
  const int64_t width = stored.size() / stored.size(0);
  std::vector<float> rows;
  for (const int c : classes) rows.insert(rows.end(), values.begin() + c * width, values.begin() + (c + 1) * width);
  return Tensor::from(stored.shape(), rows);
}

// `classes` has the place in the file of each of the model's classes. Without any, only the backbone is loaded.
// The network adopts the tensors as they are read, which saves a copy of each. Errors use the file's own names.
void load_weights(WeightSource& source, Model& model, const std::vector<int>& classes) {
  Classifier& network = *model.network;
  const std::string classifier = known_backbone(network.architecture().backbone).classifier + ".";
  std::vector<Parameter> wanted = classes.empty() ? network.backbone().tensors() : network.tensors();
  std::vector<std::string> names;
  names.reserve(wanted.size());
  for (const Parameter& parameter : wanted) names.push_back(parameter.name);
  const std::map<std::string, std::string> names_in_file = translate_names(names, source.naming);
  const auto fail = [&](const std::string& name, const std::string& problem) {
    throw Error(fmt::format("{}: tensor {:.200} {} (the model is {})", source.file.path().string(), name, problem,
                            backbone_title(network.architecture())));
  };

  std::set<std::string_view> used;
  for (Parameter& parameter : wanted) {
    const std::string& name = names_in_file.at(parameter.name);
    if (!source.file.entries().contains(name)) fail(name, "is missing");
    Tensor stored = source.file.read(name);
    if (stored.dtype() != DType::f32) fail(name, "holds integers instead of floating-point numbers");
    const bool is_stem = &parameter == &wanted.front();
    if (is_stem && stored.rank() == 4 && stored.size(1) == 1) stored = colour_stem(stored, model.preprocessing);
    if (parameter.name.starts_with(classifier)) stored = rows_for(source, stored, classes);
    if (stored.shape() != parameter.file_shape()) {
      fail(name,
           fmt::format("has the shape {} instead of {}", to_string(stored.shape()), to_string(parameter.file_shape())));
    }
    parameter.tensor.rebind(parameter.from_file_layout(stored));
    used.insert(name);
  }
  for (const auto& [name, entry] : source.file.entries()) {
    const bool of_old_head = classes.empty() && (name.starts_with(classifier) || name.starts_with("head."));
    const bool of_past_training = name.ends_with(".num_batches_tracked") || name.starts_with("AuxLogits.");
    if (!used.contains(name) && !of_old_head && !of_past_training) fail(name, "has no place in the model");
  }
}

std::vector<std::string> default_class_names(int count) {
  if (count == kImageNetClasses) return imagenet_classes();
  std::vector<std::string> numbers(count);
  for (int i = 0; i < count; ++i) numbers[i] = std::to_string(i);
  return numbers;
}

// The place among the weights' classes of each wanted one, if their head can serve. `wanted` then gets that head.
std::vector<int> adopt_head(const WeightSource& source, Architecture& wanted, const NewModelOptions& options) {
  const ModelDescription& found = source.description;
  const Architecture& theirs = found.architecture;
  if (!options.find_class || theirs.classes != wanted.classes) return {};
  HeadConfig head = theirs.head;
  head.dropout = wanted.head.dropout;
  const bool is_open = wanted.head == head || wanted.head == HeadConfig{.dropout = head.dropout};
  const bool fits = head.pooling != HeadConfig::Pooling::window || wanted.size == found.preprocessing.size;
  if (!is_open || !fits) return {};
  const std::vector<std::string> names = found.classes.empty() ? default_class_names(theirs.classes) : found.classes;
  constexpr auto kIndependent = Architecture::Output::independent;
  if (wanted.output == kIndependent ? theirs.output != kIndependent
                                    : threshold_in(source.file.metadata(), names).has_findings())
    return {};
  std::vector<int> places;
  for (const std::string& name : options.classes) places.push_back(options.find_class(names, name));
  if (std::ranges::count(places, -1) > 0 || std::set(places.begin(), places.end()).size() < places.size()) return {};
  wanted.head = head;
  if (theirs.output != Architecture::Output::softmax) wanted.output = theirs.output;
  return places;
}

std::shared_ptr<Classifier> seeded_network(const Architecture& architecture, uint64_t seed) {
  const Turn turn = Device::cpu().lock();  // or another thread could draw some of the seed's numbers
  Device::cpu().seed(seed);
  return std::make_shared<Classifier>(architecture);
}

void require_fitting_output(const Architecture& architecture, const Threshold& threshold) {
  if (threshold.has_findings() && architecture.output != Architecture::Output::independent)
    throw Error("it has thresholds for findings, but its output is not `independent`");
  if (!threshold.has_findings() && architecture.classes == 1)
    throw UsageError("the number of classes is 1, which only a model of findings can have");
}

// Gives the model what was fitted after its training.
void read_fitted(const Metadata& metadata, Model& model) {
  Classifier& network = *model.network;
  model.threshold = threshold_in(metadata, model.classes);
  require_fitting_output(network.architecture(), model.threshold);
  const PredictionSettings settings = prediction_settings_in(metadata);
  model.temperature = settings.temperature;
  model.averages_mirrored = settings.averages_mirrored;
  model.familiarity = familiarity_in(metadata, network.backbone().channels());
}

}  // namespace

Model open_model(const std::string& source, const OpenOptions& options) {
  WeightSource weights =
      open_source(source, {.expected = {options.backbone}, .progress = options.progress, .section = options.section});
  ModelDescription& description = weights.description;
  auto& [architecture, classes, preprocessing] = description;
  architecture.size = preprocessing.size;
  if (architecture.classes == 0) {
    const std::string classifier = known_backbone(architecture.backbone).classifier + ".weight";
    throw Error(fmt::format("{} has no tensor {}, so it can only be fine-tuned (with --weights)", source,
                            translate_names({classifier}, weights.naming).begin()->second));
  }
  naming_file(source, [&] {
    validate(description.architecture);
    if (description.classes.empty()) description.classes = default_class_names(description.architecture.classes);
    validate(description);
  });
  refuse_inflated(weights, architecture);

  Model model{unset_network(architecture), classes, preprocessing};
  naming_file(source, [&] { read_fitted(weights.file.metadata(), model); });
  std::vector<int> in_order(classes.size());
  std::iota(in_order.begin(), in_order.end(), 0);
  load_weights(weights, model, in_order);
  model.network->eval();
  return model;
}

bool is_pretrained(const std::string& backbone, const std::string& weights) {
  if (!weights.empty() && weights != kClassicWeights) return weights != kNoWeights;
  return !known_backbone(backbone.empty() ? kDefaultBackbone : backbone).from_scratch;
}

Model new_model(const NewModelOptions& options) {
  if (options.weights == kClassicWeights) {
    NewModelOptions published = options;
    const std::string& name = options.architecture.backbone;
    published.weights =
        name.starts_with("resnet") ? fmt::format("{}timm/{}.tv_in1k", kHubPrefix, known_backbone(name).name) : "";
    return new_model(published);
  }
  if (options.weights == kNoisyStudent) {
    NewModelOptions published = options;
    published.weights = std::string(kHubPrefix) + noisy_student_source(options.architecture.backbone);
    return without_tensorflow_conventions(new_model(published));
  }
  ModelDescription description{options.architecture, options.classes};
  auto& [architecture, classes, preprocessing] = description;
  const bool chosen = !architecture.backbone.empty() || architecture.width || architecture.depth;
  if (architecture.backbone.empty()) architecture.backbone = kDefaultBackbone;
  architecture.classes = static_cast<int>(classes.size());
  validate(architecture);  // before any download
  const KnownBackbone& known = known_backbone(architecture.backbone);
  preprocessing.size = known.size;

  std::optional<WeightSource> weights;
  if (is_pretrained(known.name, options.weights)) {
    // A default is always the hub's, whatever lies in the current folder.
    const bool is_default = options.weights.empty();
    if (is_default && (known.weights.empty() || !same_backbone_tensors(architecture, {known.name}))) {
      throw UsageError(fmt::format(
          "no weights are published for {}. Choose {}, or pass --weights (none trains from "
          "scratch)",
          backbone_title(architecture), known.weights.empty() ? "tf_" + known.name : known.name + " as it is"));
    }
    weights = open_source(is_default ? std::string(kHubPrefix) + known.weights : options.weights,
                          {chosen ? architecture : Architecture(), /*backbone_only=*/true, options.progress});
    const Architecture& found = weights->description.architecture;
    refuse_inflated(*weights, {.backbone = found.backbone, .width = found.width, .depth = found.depth, .classes = 2});
    architecture.backbone = found.backbone;
    architecture.width = found.width;
    architecture.depth = found.depth;
    if (!architecture.epsilon) architecture.epsilon = found.epsilon;
    preprocessing = weights->description.preprocessing;
    preprocessing.fit = Fit::squash;
    preprocessing.crop_fraction = 1;
    preprocessing.clahe = 0;
  }
  if (architecture.size == 0) architecture.size = preprocessing.size;
  preprocessing.size = architecture.size;
  const std::vector<int> kept = weights ? adopt_head(*weights, architecture, options) : std::vector<int>();
  validate(description);
  if (!kept.empty()) refuse_inflated(*weights, architecture);

  Model model{seeded_network(architecture, options.seed), classes, preprocessing};
  model.kept_head = !kept.empty();
  if (weights) load_weights(*weights, model, kept);
  if (weights && model.kept_head) model.temperature = prediction_settings_in(weights->file.metadata()).temperature;
  return model;
}

Metadata metadata_of(const Model& model) {
  Metadata metadata = to_metadata({model.network->architecture(), model.classes, model.preprocessing});
  add_threshold(metadata, model.threshold);
  add_prediction_settings(metadata, {model.temperature, model.averages_mirrored});
  require_fitting_output(model.network->architecture(), threshold_in(metadata, model.classes));
  prediction_settings_in(metadata);
  return metadata;
}

void save_model(const Model& model, const std::filesystem::path& file) {
  Metadata metadata = metadata_of(model);
  add_familiarity(metadata, model.familiarity);
  write_safetensors(file, model.network->state(), metadata);
}

}  // namespace effnet
