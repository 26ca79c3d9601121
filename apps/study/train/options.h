// What training needs to be told. recipe/settings.h fills these in from a recipe.
#pragma once

#include <cstdint>

#include "effnet/data/loader.h"
#include "effnet/kernels/formulas/loss.h"

namespace effnet {

enum class OptimizerKind : uint8_t { adamw, adam, sgd, rmsprop, rmsprop_tf };

struct OptimizerSettings {
  OptimizerKind kind;
  double rate, momentum;
  bool nesterov;
  double weight_decay, clip;
};

struct StepSettings {
  OptimizerSettings optimizer;
  kernels::LossKind loss;
  float smoothing;
  bool freeze_backbone, freeze_statistics;
};

enum class ScheduleKind : uint8_t { cosine, constant, plateau };

struct ScheduleSettings {
  ScheduleKind kind;
  double warmup, floor;
  int plateau_patience;
  double plateau_factor;
};

enum class KeptEpoch : uint8_t { best, last };

struct FitOptions {
  LoaderOptions loader;
  StepSettings step;
  ScheduleSettings schedule;
  int epochs, accumulate, freeze_epochs, early_stopping;
  double average;
  bool weighs_classes, gives_margins;  // see balance.h
  KeptEpoch keep;
  double checkpoint_seconds;
};

}  // namespace effnet
