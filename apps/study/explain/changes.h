// What fine-tuning has changed in a backbone, block by block.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "effnet/apps/study/monitor.h"
#include "effnet/data/image/image.h"
#include "effnet/models/model.h"

namespace effnet::explain {

struct Origin {
  std::string name;  // as a recipe's `weights`
  Model model;       // as training found it, under a head that means nothing
};

// The weights that `model` started from: `weights`, or if that is empty those that the recipe beside `source` names.
// None for a model without a run, or one that was trained from scratch. Throws an Error if they cannot be had.
std::optional<Origin> origin_of(const Model& model, const std::string& source, std::string weights, Monitor& monitor);

struct BlockChange {
  double weights = 0;     // how far its convolutions' weights have moved, as a share of their first length
  double statistics = 0;  // the median shift of its batch norms' stored means, in their first standard deviations
  double similarity = 1;  // the correlation of its outputs for one picture, before and after
};

struct Changes {
  std::string origin;
  std::vector<BlockChange> blocks;  // one for each of Backbone::blocks()
};

// `picture` is as fit_to_input() gives it. Leaves both networks in evaluation mode, on the model's device.
Changes changes_since(const Origin& origin, const Model& model, const Image& picture);

}  // namespace effnet::explain
