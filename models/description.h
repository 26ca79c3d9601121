// All of a model but its weights, and the forms in which files tell it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "effnet/models/architecture.h"
#include "effnet/models/preprocessing.h"
#include "effnet/tensor/safetensors.h"

namespace effnet {

// Of the metadata in a model file. Every release opens the files of all earlier versions.
constexpr int kModelFormatVersion = 1;

struct ModelDescription {
  Architecture architecture;
  std::vector<std::string> classes;
  Preprocessing preprocessing;

  bool operator==(const ModelDescription&) const = default;
};

// Throws a UsageError unless it can be built, saved and opened again.
void validate(const ModelDescription& description);
// Likewise: the names are distinct, and UTF-8.
void validate_classes(const std::vector<std::string>& classes);

Metadata to_metadata(const ModelDescription& description);
// Nothing for the metadata of another program. What it returns is valid.
std::optional<ModelDescription> from_metadata(const Metadata& metadata);

// From the config.json of timm or of transformers; nothing for any other. The class names are empty if it lists none.
std::optional<ModelDescription> from_hub_config(std::string_view config);
// transformers keeps the preprocessing apart, in preprocessor_config.json.
Preprocessing from_processor_config(std::string_view config);

}  // namespace effnet
