#include "effnet/models/weights/source.h"

#include <fmt/core.h>

#include <algorithm>

#include "effnet/models/backbones/registry.h"
#include "effnet/models/classical/pipeline.h"
#include "effnet/models/model.h"
#include "effnet/models/weights/hub.h"
#include "effnet/models/weights/recognition.h"

namespace effnet {
namespace {

namespace fs = std::filesystem;

// Where a source's files are: under a hub name, or else on disk.
struct Location {
  std::string hub_name;
  fs::path weights;

  // Nothing if there is no such file. Weights under a name of their own have nothing to do with their neighbours.
  std::optional<fs::path> companion(const char* name) const {
    if (hub_name.empty()) {
      const fs::path path = weights.parent_path() / name;
      return weights.filename() == kModelFileName && fs::exists(path) ? std::optional(path) : std::nullopt;
    }
    try {
      return hub_file(hub_name, name);
    } catch (const NotOnHub&) {
      return std::nullopt;
    }
  }
};

const KnownBackbone* backbone_published_as(const std::string& hub_name) {
  for (const KnownBackbone& known : known_backbones()) {
    if (!hub_name.empty() && known.weights == hub_name) return &known;
  }
  return nullptr;
}

// For a source that is not on disk. What looks like a mistyped path is not sent to the hub.
std::string hub_name_of(const std::string& source) {
  if (source.starts_with(kHubPrefix)) return source.substr(kHubPrefix.size());
  if (const KnownBackbone* known = find_backbone(source)) {
    if (!known->weights.empty()) return known->weights;
    if (known->from_scratch)
      throw UsageError(fmt::format("{0} has no published weights. Train it with --model {0}", source));
    throw UsageError(fmt::format("no weights are published for {0}. Choose tf_{0}, or pass --weights", source));
  }
  const fs::path path(source);
  const bool names_a_file = path.extension() == ".safetensors" || path.extension() == ".pth";
  if (!names_a_file && !path.has_parent_path() && find_backbone(path.stem().string()) != nullptr)
    return "timm/" + source;
  if (names_a_file || !is_hub_name(source)) {
    throw Error(
        fmt::format("there is no file or folder {}. A model is a run folder, a safetensors file or a hub name "
                    "such as {}",
                    source, known_backbone(kDefaultBackbone).weights));
  }
  if (fs::is_directory(path.parent_path()) && path.parent_path() != "timm") {
    throw Error(
        fmt::format("there is no file or folder {0}. For the model on the hub, write {1}{0}", source, kHubPrefix));
  }
  return source;
}

Location locate(const std::string& source, const Progress& progress) {
  std::error_code unknown;
  const fs::file_status status = fs::status(source, unknown);
  if (fs::is_directory(status)) {
    const fs::path weights = fs::path(source) / kModelFileName;
    if (fs::exists(weights) || fs::is_symlink(weights)) return {.weights = weights};
    const bool pickled = fs::exists(fs::path(source) / "pytorch_model.bin");
    throw Error(fmt::format("the folder {} holds no {}{}", source, kModelFileName,
                            pickled ? ". Make it from pytorch_model.bin with models/convert_pth.py" : ""));
  }
  if (status.type() != fs::file_type::not_found) return {.weights = source};

  const std::string name = hub_name_of(source);
  try {
    return {name, hub_file(name, kModelFileName, progress)};
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}. To get the weights another way, save {} and config.json from "
                    "https://huggingface.co/{}/tree/main in a folder, and name that folder instead (in "
                    "training, with --weights)",
                    error.what(), kModelFileName, name));
  }
}

std::optional<ModelDescription> describe_by_config(const Location& location, Naming naming) {
  const std::optional<fs::path> config = location.companion("config.json");
  if (!config) return std::nullopt;
  auto description = naming_file(*config, [&] { return from_hub_config(read_file(*config)); });
  if (!description || naming != Naming::transformers) return description;
  if (const std::optional<fs::path> processor = location.companion("preprocessor_config.json")) {
    description->preprocessing = naming_file(*processor, [&] { return from_processor_config(read_file(*processor)); });
  }
  return description;
}

void split_lone_logit(WeightSource& source) {
  std::vector<std::string>& names = source.description.classes;
  source.has_one_logit = true;
  source.description.architecture.classes = 2;
  if (names.size() == 1) names.insert(names.begin(), "not " + names[0]);
}

}  // namespace

WeightSource open_source(const std::string& name, const SourceOptions& options) {
  const Location location = locate(name, options.progress);
  WeightSource source{SafetensorsFile(location.weights)};
  if (!options.section.empty()) source.file.narrow_to(options.section);
  if (classical::Pipeline::is_described_by(source.file.metadata())) {
    throw NotANetwork(
        fmt::format("{} holds a classical classifier, which only eval and predict open. This needs a network", name),
        location.weights);
  }
  for (const auto& [tensor, entry] : source.file.entries()) source.naming = std::max(source.naming, naming_of(tensor));

  auto description = naming_file(location.weights, [&] { return from_metadata(source.file.metadata()); });
  const KnownBackbone* published = backbone_published_as(location.hub_name);
  try {
    if (!description) description = describe_by_config(location, source.naming);
  } catch (const Error&) {
    // timm leaves config.json out of the cache. Of the default weights, the registry knows all that fine-tuning needs.
    if (published == nullptr || !options.backbone_only) throw;
  }
  Architecture expected = published != nullptr ? Architecture{published->name} : options.expected;
  const Metadata& metadata = source.file.metadata();
  const std::string trained = naming_file(location.weights, [&] { return trained_backbone(metadata); });
  if (!trained.empty()) expected = {trained};
  source.description = description ? *description : describe_by_tensors(source, expected);
  if (!description) naming_file(location.weights, [&] { apply_training_arguments(metadata, source.description); });
  const Architecture& found = source.description.architecture;
  if (found.classes == 1 && found.output != Architecture::Output::independent) split_lone_logit(source);

  if (!options.expected.backbone.empty() && !same_backbone_tensors(found, options.expected)) {
    throw UsageError(
        fmt::format("the weights in {} are for {}, not for {}. Choose that model or other weights; "
                    "--weights none trains from scratch",
                    name, backbone_title(found), backbone_title(options.expected)));
  }
  return source;
}

}  // namespace effnet
