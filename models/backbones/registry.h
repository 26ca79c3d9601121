// The backbones that have names. A new kind needs a Backbone and its rows in known_backbones(); a new table of MBConv
// stages needs only add_family().
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "effnet/models/architecture.h"
#include "effnet/models/backbones/family.h"
#include "effnet/models/preprocessing.h"

namespace effnet {

class Backbone;

constexpr const char* kDefaultBackbone = "efficientnet_b0";

struct KnownBackbone {
  std::string name;     // timm's
  std::string weights;  // the hub name of the default weights; empty if none are published
  int size = 0;         // the input that those were trained on
  double crop_fraction = 1;
  Interpolation interpolation = Interpolation::bicubic;
  double width = 1, depth = 1;
  float dropout = 0;  // what its authors put before the classifier
  std::function<std::shared_ptr<Backbone>(const Architecture&)> make;
  std::optional<Family> family;  // the table that width and depth scale, if it is made from one

  bool from_scratch = false;              // by default it starts with random weights
  bool signed_pixels = false;             // its weights want pixels from -1 to 1, and not ImageNet's mean and deviation
  std::string classifier = "classifier";  // what files call the last layer
  std::string signature;                  // a tensor that it has, and no backbone before it in the list
};

const std::deque<KnownBackbone>& known_backbones();

// Gives a table a name in this process, which then serves wherever a backbone's does: to train, save, open, export and
// explain it. Such a network starts from random weights. Call this before other threads use the library.
void add_family(const std::string& name, const Family& family);

// Null for an unknown name.
const KnownBackbone* find_backbone(std::string_view name);
// Throws a UsageError that lists the names.
const KnownBackbone& known_backbone(std::string_view name);

// Whether the weights of one's backbone fit the other's. Their padding and epsilon may differ.
bool same_backbone_tensors(const Architecture& a, const Architecture& b);
// "efficientnet_b0", or "efficientnet_b0 at width 0.5 and depth 1".
std::string backbone_title(const Architecture& architecture);

}  // namespace effnet
