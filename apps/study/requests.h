// Jobs as a user asks for them, from the command or from Python: with the gaps that users leave, which are filled here.
#pragma once

#include <optional>

#include "effnet/apps/study/recipe/given_keys.h"
#include "effnet/apps/study/study.h"

namespace effnet {

struct StudyRequest {
  std::string command = "train";  // or crossval, sweep or classical
  std::filesystem::path data;
  std::filesystem::path out;  // by default a new folder in runs/
  GivenKeys keys;             // a run that resumes has the others from its folder
  std::vector<std::string> variations;
  std::vector<std::string> classifiers;  // for classical; by default all that this build has
  std::filesystem::path external;
  std::map<std::string, std::string> external_keys;
  bool resume = false;
};

struct FinishedStudy {
  report::Report report;
  std::filesystem::path folder;
};

// Only the first rank gets a result.
std::optional<FinishedStudy> run_request(const StudyRequest& request, Monitor& monitor, const Ranks& ranks = {});

// `effnet audit`. The report has text and JSON, which name files, and no page.
report::Report run_audit(const std::vector<std::string>& sources, const Recipe& recipe, Monitor& monitor);

// What `effnet predict` classifies: files, the images below folders, and those that tables list.
std::vector<std::string> list_inputs(const std::vector<std::string>& inputs, const Recipe& recipe, Monitor& monitor);

// Tells the user which of a run's models answers, and returns a short name for it. Empty if there is only one.
std::string announce_model(const std::string& source, bool is_ensemble, Monitor& monitor);

// Throws a UsageError unless the name has this ending, and is free or may be overwritten.
void check_new_file(const std::filesystem::path& file, std::string_view ending, bool overwrite);

}  // namespace effnet
