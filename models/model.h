// A model as its users hold it: a network, with all that it takes to feed it pictures and to read its answers.
//
// A source of weights is one of
//   a safetensors file   with the tensor names of timm, torchvision or transformers
//   a folder             that holds model.safetensors: a run, or a model in the hub's layout with its config.json
//   a hub name           timm/efficientnet_b0.ra_in1k; `timm/` may be left out, and the tag too for the default weights
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "effnet/models/architecture.h"
#include "effnet/models/classifier.h"
#include "effnet/models/familiarity.h"
#include "effnet/models/preprocessing.h"
#include "effnet/models/threshold.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tensor/io/safetensors.h"

namespace effnet {

constexpr const char* kModelFileName = "model.safetensors";
constexpr const char* kNoWeights = "none";
// For a ResNet, torchvision's weights, which were trained as in its paper. For any other backbone, its own.
constexpr const char* kClassicWeights = "classic";

struct Model {
  std::shared_ptr<Classifier> network;
  std::vector<std::string> classes;  // in the order of the logits
  Preprocessing preprocessing;
  Threshold threshold;
  bool averages_mirrored = false;  // its probabilities are the mean of those of a picture and of its mirror image
  bool kept_head = false;          // whether new_model() took the head from the weights too
  Familiarity familiarity;
  // What the last layer has been divided by, to calibrate it. Prediction needs no more of it, and training undoes it.
  float temperature = 1;
};

struct OpenOptions {
  // For a file that does not say: timm's efficientnet_bN and tf_efficientnet_bN have the same tensors.
  std::string backbone;
  Progress progress;    // of a download, in bytes
  std::string section;  // for a model that is part of a larger file: what its names start with
};

// On the CPU, in evaluation mode. A missing, surplus or misshapen tensor is an error that names it.
Model open_model(const std::string& source, const OpenOptions& options = {});

struct NewModelOptions {
  // Its number of classes is ignored. Leave the backbone empty unless the user chose one: it is then that of the
  // weights, or efficientnet_b0. Weights that say which padding and epsilon they need get them in either case.
  Architecture architecture;
  std::vector<std::string> classes;
  std::string
      weights;  // a source, kNoisyStudent, kClassicWeights, kNoWeights for random ones, or empty for the backbone's own
  uint64_t seed = 0;  // of the random weights; it restarts the CPU's random numbers
  Progress progress;
  // With this, weights that have the same classes, in any order, keep their head, unless `architecture` asks for one
  // that is neither theirs nor the plain one. An independent output, as findings have, takes only such a head, and a
  // head for findings serves no other. It gives the place of a name among the weights' classes, or -1.
  std::function<int(const std::vector<std::string>&, std::string_view)> find_class;
};

// For fine-tuning: the backbone of the weights under a new or a kept head, on the CPU, in training mode. It has the
// weights' normalisation and interpolation, and sees whole pictures (Fit::squash) without CLAHE. What was
// fitted after their training, such as a threshold, is left behind. If the weights cannot be had, it throws.
Model new_model(const NewModelOptions& options);
// Whether new_model() loads any weights for these two options.
bool is_pretrained(const std::string& backbone, const std::string& weights);

// All of it but the tensors and the familiarity. Throws an Error for a model that open_model() would refuse.
Metadata metadata_of(const Model& model);
// From any device, through an AtomicFile. The tensors have timm's names and layouts, and the metadata has the rest.
void save_model(const Model& model, const std::filesystem::path& file);

}  // namespace effnet
