// The folder that a run writes. docs/runs.md lists its files.
//
// Every file is written under a temporary name and renamed, so whenever the process dies, each is whole or absent. A
// trial's state/fit.json comes after its model, and says that the trial is done.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "effnet/apps/study/recipe.h"
#include "effnet/data/fingerprint.h"
#include "effnet/tensor/files.h"

namespace effnet {

constexpr int kRunFormatVersion = 1;

namespace run_files {
constexpr const char* kRecipe = "recipe.toml";
constexpr const char* kSplit = "split.csv";
constexpr const char* kHistory = "history.csv";
constexpr const char* kPredictions = "predictions.csv";
constexpr const char* kPlan = "state/run.json";
constexpr const char* kDigest = "state/data.digest";
constexpr const char* kCheckpoint = "state/checkpoint.safetensors";
constexpr const char* kFit = "state/fit.json";
constexpr const char* kFingerprints = "state/fingerprints.bin";
constexpr const char* kThreshold = "state/threshold.json";
}  // namespace run_files

// What a run was asked to do.
struct RunPlan {
  Recipe recipe;
  std::vector<std::string> variations;  // of a sweep: KEY=A,B,...
  // Where a sweep varies the whole recipe, the keys that keep their values from `recipe` in every row.
  std::vector<std::string> fixed_keys;
};

// None if the folder holds no run.
std::optional<RunPlan> stored_plan(const std::filesystem::path& folder);

class RunFolder {
 public:
  // Writes nothing yet. Refuses a folder that is in use or not empty, unless it holds this very plan and `resume` is
  // set.
  RunFolder(std::filesystem::path path, const RunPlan& plan, bool resume);
  // For the other ranks of a job, once rank 0 has accepted the folder: it holds the lock for them all.
  struct Guest {};
  RunFolder(std::filesystem::path path, const RunPlan& plan, Guest /*guest*/);
  // A new run that failed before it had trained anything worth keeping leaves nothing behind.
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  const RunPlan& plan() const { return plan_; }
  const std::filesystem::path& path() const { return path_; }

  // Makes and locks the folder, and stores the plan. The first write() does so too.
  void begin();
  void write(const std::filesystem::path& name, std::string_view bytes);

 private:
  void claim();
  void adopt(RunPlan stored);
  void make_folder(const std::filesystem::path& folder);
  void check_same_plan(const RunPlan& stored) const;

  std::filesystem::path path_;
  RunPlan plan_;
  std::optional<FileLock> lock_;
  bool is_new_ = true, is_guest_ = false;
  std::vector<std::filesystem::path> made_;  // folders and files, in order
};

// Flags the positive class when its probability reaches the value.
struct Threshold {
  std::string positive;
  std::optional<float> value;
};

std::string to_json_text(const Threshold& threshold);

// What a run knows of its model beyond the model file. Both are empty for any other source of a model.
Threshold run_threshold(const std::filesystem::path& source);
std::vector<Fingerprint> seen_pictures(const std::filesystem::path& source);  // in training and validation

}  // namespace effnet
