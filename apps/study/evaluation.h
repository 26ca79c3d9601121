// Scores a stored model on a labelled set, as `effnet eval` does.
#pragma once

#include <filesystem>
#include <string>

#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/apps/study/report/report.h"
#include "effnet/data/dataset/dataset.h"

namespace effnet {

struct Evaluation {
  std::string model;           // a run folder, a safetensors file or a hub name
  std::filesystem::path data;  // if it has a test split, only that is scored
  bool all_splits = false;
  Recipe recipe;              // its keys for the data and the machine, `positive`, and `model` for a file that lacks it
  std::filesystem::path out;  // a new or empty folder for the report; may be left empty
};

// For a run, there are also figures without the pictures that its model has seen.
report::Report run_evaluation(const Evaluation& evaluation, Monitor& monitor);

// Adds them to the JSON, but not to the page, which names no file.
void list_unreadable(report::Report& report, const std::vector<UnreadableFile>& files);

}  // namespace effnet
