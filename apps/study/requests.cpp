#include "effnet/apps/study/requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/infer/ensemble.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/report/audit.h"
#include "effnet/apps/study/run/claim.h"
#include "effnet/apps/study/run/run_folder.h"
#include "effnet/apps/study/run/sources.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/models/classical/pipeline.h"

namespace effnet {
namespace {

// Several classifiers are the rows of a sweep. They vary fastest, so that each set of features is computed once.
void choose_classifiers(const StudyRequest& request, Study& study, Monitor& monitor) {
  std::vector<std::string> chosen = request.classifiers;
  for (const std::string& kind : chosen) classical::kind_named(kind);
  for (const std::string_view kind : classical::kKindNames) {
    if (!request.classifiers.empty()) break;
    const std::string why_not = classical::obstacle(classical::kind_named(kind), 0);
    if (why_not.empty()) {
      chosen.emplace_back(kind);
    } else {
      monitor.note("Left out: " + why_not + ".");
    }
  }
  study.recipe.classifier = chosen[0];
  study.variations = request.variations;
  if (chosen.size() > 1) study.variations.push_back(fmt::format("classifier={}", fmt::join(chosen, ",")));
}

}  // namespace

std::optional<FinishedStudy> run_request(const StudyRequest& request, Monitor& monitor, const Ranks& ranks) {
  const std::string& command = request.command;
  if (request.resume && request.out.empty()) throw UsageError("--resume requires --out");
  const RunPlan before = (request.resume ? stored_plan(request.out) : std::nullopt).value_or(RunPlan{});
  std::optional<UnusedPath> unused;
  Study study{.data = request.data,
              .out = request.out.empty() && ranks.is_first() ? unused.emplace("runs/" + command).path() : request.out,
              .recipe = request.keys.over(before.recipe),
              .variations = request.variations.empty() ? before.variations : request.variations,
              .external = request.external,
              .resume = request.resume,
              .fixed_keys = request.keys.names(),
              .ranks = ranks,
              .external_keys = request.external_keys};
  const bool goes_on_as_before =
      before.recipe.is_classical() && request.classifiers.empty() && request.variations.empty();
  if (command == "classical" && !goes_on_as_before) choose_classifiers(request, study, monitor);
  if (command == "crossval" && study.recipe.folds == 0) study.recipe.folds = 5;
  if (command == "sweep" && study.variations.empty())
    throw UsageError("sweep needs --vary, as in --vary optimizer=adam,sgd");
  if (!ranks.is_first()) {
    assist_study(study, monitor);
    return std::nullopt;
  }
  try {
    return FinishedStudy{run_study(study, monitor), study.out};
  } catch (const Interrupted& stop) {
    if (!unused) throw;
    throw Interrupted(fmt::format("{}, and with --out {}", stop.what(), study.out.string()));
  }
}

report::Report run_audit(const std::vector<std::string>& sources, const Recipe& recipe, Monitor& monitor) {
  if (sources.empty()) throw UsageError("an audit needs a set of images");
  set_thread_count(recipe.threads);
  const bool several = sources.size() > 1;
  std::vector<Dataset> sets;
  for (const std::string& source : sources) {
    const Recipe own = several ? without_foreign_columns(recipe, source) : recipe;
    if (own != recipe) monitor.note(source + " lacks a column that was named, so its own are used.");
    sets.push_back(read_source(source, own, {.may_lack_classes = several}));
  }
  std::vector<const Dataset*> examined;
  for (Dataset& set : sets) {
    for (const std::string& note : set.notes) monitor.note(note + ".");
    examine(set, monitor.reporter({"decoding", "images"}));
    examined.push_back(&set);
  }
  const Audit audit = audit_datasets(examined);
  return {.json = std::make_shared<metrics::Json>(report::audit_json(examined, audit)),
          .text = report::audit_text(examined, audit)};
}

std::vector<std::string> list_inputs(const std::vector<std::string>& inputs, const Recipe& recipe, Monitor& monitor) {
  std::vector<std::string> paths, notes;
  for (const std::filesystem::path input : inputs) {
    const bool is_table = is_table_file(input);
    if (!is_table && (!recipe.where.empty() || !recipe.path_column.empty() || !recipe.image_root.empty())) {
      throw UsageError(
          fmt::format("--where, --path-column and --image-root are for tables, and {} is not one", input.string()));
    }
    std::ranges::move(is_table ? list_table_images(input, dataset_options(recipe), &notes) : list_images({&input, 1}),
                      std::back_inserter(paths));
  }
  for (const std::string& note : notes) monitor.note(note + ".");
  return paths;
}

std::string announce_model(const std::string& source, bool is_ensemble, Monitor& monitor) {
  const RunModels models = models_of_run(source);
  const size_t count = models.members.size();
  if (models.chosen.empty()) return {};
  if (is_ensemble) {
    monitor.note(fmt::format("Predicting with the mean of {} models, from {} to {}.", count,
                             models.members.front().string(), models.members.back().string()));
    return "ensemble";
  }
  monitor.note(fmt::format("Predicting with the run's best model on validation data, {}.{}", models.chosen.string(),
                           count > 1 ? fmt::format(" --ensemble would average {}.", count) : ""));
  return models.chosen.string();
}

void check_new_file(const std::filesystem::path& file, std::string_view ending, bool overwrite) {
  if (file.extension() != ending)
    throw UsageError(fmt::format("the name {} does not end in {}", file.string(), ending));
  if (!overwrite && std::filesystem::exists(file))
    throw UsageError(fmt::format("{} exists. Choose another name, or pass --overwrite", file.string()));
}

}  // namespace effnet
