// The folder that a run writes. docs/runs.md lists its files.
//
// Every file is written under a temporary name and renamed, so whenever the process dies, each is whole or absent. A
// trial's state/fit.json comes after its model, and says that the trial is done.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "effnet/apps/study/metrics/json.h"
#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/data/copies/fingerprint.h"
#include "effnet/data/dataset/patients.h"
#include "effnet/models/threshold.h"
#include "effnet/tensor/io/files.h"

namespace effnet {

constexpr int kRunFormatVersion = 3;

namespace run_files {
constexpr const char* kRecipe = "recipe.toml";
constexpr const char* kSplit = "split.csv";
constexpr const char* kHistory = "history.csv";
constexpr const char* kPredictions = "predictions.csv";
constexpr const char* kExternalPredictions = "external-predictions.csv";
constexpr const char* kPlan = "state/run.json";
constexpr const char* kDigest = "state/data.digest";
constexpr const char* kCheckpoint = "state/checkpoint.safetensors";
constexpr const char* kFit = "state/fit.json";
constexpr const char* kFingerprints = "state/fingerprints.bin";
constexpr const char* kPatients = "state/patients.bin";
constexpr const char* kExternal = "state/external.json";
constexpr const char* kExternalDigest = "state/external.digest";
constexpr const char* kThreshold = "state/threshold.json";
}  // namespace run_files

// What a run was asked to do.
struct RunPlan {
  Recipe recipe;
  std::vector<std::string> variations;  // of a sweep: KEY=A,B,...
  // Where a sweep varies the whole recipe, the keys that keep their values from `recipe` in every row.
  std::vector<std::string> fixed_keys;
  // A run of version 1 goes on as it began: with its defaults, with splits of their own for the seeds of a sweep, and
  // ranked by plain accuracy.
  int version = kRunFormatVersion;

  Recipe defaults() const;
  // A built-in recipe may have gained settings since this run began. They are taken back, unless they were chosen.
  Recipe as_of_its_version(Recipe loaded) const;
  // Whether the user gave this key a value, by a flag or by --vary.
  bool chooses(std::string_view key) const;
};

// The run's file of that name, if it has one. `source` is a run folder, or the model file in one.
std::optional<std::filesystem::path> beside_model(const std::filesystem::path& source, const char* name);

// None if the folder holds no run.
std::optional<RunPlan> stored_plan(const std::filesystem::path& folder);

// A further set to score on.
struct ExternalSet {
  std::filesystem::path path;               // empty for none
  std::map<std::string, std::string> keys;  // recipe keys in which it differs from the run's data, as flags spell them
};

std::string to_json_text(const ExternalSet& external);
ExternalSet stored_external(const std::filesystem::path& folder);
// What a finished run's metrics.json says of an external set; null if nothing.
metrics::Json external_results(const std::filesystem::path& folder);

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
  void adopt(RunPlan stored, int more_epochs);
  void make_folder(const std::filesystem::path& folder);
  int take_more_epochs(const RunPlan& stored);
  void check_same_plan(const RunPlan& stored) const;

  std::filesystem::path path_;
  RunPlan plan_;
  std::optional<FileLock> lock_;
  bool is_new_ = true, is_guest_ = false, is_plan_stored_ = false;
  std::vector<std::filesystem::path> made_;  // folders and files, in order
};

// What a model has met in training and validation.
struct Seen {
  std::vector<Fingerprint> pictures;
  KnownPatients patients;
};

// What a run knows of its model. `source` is its folder or the model file in that; any other source gives nothing.
std::optional<Seen> seen_by(const std::filesystem::path& source);
// For a model file that was written before those held their threshold.
Threshold run_threshold(const std::filesystem::path& source, const std::vector<std::string>& classes);

}  // namespace effnet
