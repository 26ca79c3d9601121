// Which network `effnet explain` is to describe.
#pragma once

#include <optional>
#include <string>

#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/models/model.h"

namespace effnet::explain {

struct Request {
  std::string source;  // as for open_model(); empty for the recipe's model, or else B0
  std::optional<double> phi;
  bool follows_image = false;
  Recipe recipe;  // for its model, width, depth and size
};

struct Subject {
  Architecture architecture;
  std::optional<Model> model;  // always there to follow an image
};

// A backbone's bare name needs no weights, unless an image is to be followed. It gets ImageNet's 1,000 classes.
Subject open_subject(const Request& request, Device device, Monitor& monitor);

}  // namespace effnet::explain
