#include "effnet/apps/study/report/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/report/charts.h"
#include "effnet/apps/study/report/sections.h"
#include "effnet/data/dataset/text.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"

namespace effnet::report {
namespace {

using metrics::Json;
using metrics::Scoresheet;

// So many folds or seeds get plots of their own.
constexpr size_t kMostDetailedTrials = 20;

std::vector<const Scoresheet*> parts_of(std::span<const Trial> trials, Scoresheet Trial::*part) {
  std::vector<const Scoresheet*> parts;
  for (const Trial& trial : trials) parts.push_back(&(trial.*part));
  return parts;
}

// What folds and seeds share: the same recipe fitted several times. The spread between them takes the place of
// intervals.
class Repeats {
 public:
  // `kind` is "fold" or "seed", and `title` the same with a capital.
  Repeats(std::span<const Trial> trials, std::string kind, std::string title, const Context& context)
      : trials_(trials), kind_(std::move(kind)), title_(std::move(title)) {
    for (size_t i = 0; i < trials.size(); ++i) {
      if (trials[i].scored().classes() != trials[0].scored().classes()) {
        throw Error(fmt::format("the {}s of a report must have the same classes", kind_));
      }
      all_.push_back({fmt::format("{} {}", title_, name_of(trials, i)),
                      metrics::evaluate(trials[i].scored(), {.positive = context.metrics.positive, .resamples = 0})});
    }
  }

  Cell mean_accuracy() const {
    return cell_of(spread_of(all_, [](const auto& m) { return m.accuracy.value; }));
  }

  // `overall` decides which classes are shown, if there are many.
  void write(Writer& writer, const metrics::Metrics& overall, int best) const {
    write_json(writer.json(), best);
    Page& page = writer.page();
    page.heading(title_ + "s");
    if (overall.count > 0) write_tables(writer, overall);
    page.figures(overlaid_training_figures(trials_, title_ + " "));
    for (size_t i = 0; i < std::min(trials_.size(), kMostDetailedTrials); ++i) {
      const std::string prefix = fmt::format("{}-{}-", kind_, i + 1);
      std::vector<Figure> figures = training_figures(trials_[i], prefix);
      for (Figure& figure : metrics_figures(all_[i].metrics.in_use(), prefix)) figures.push_back(std::move(figure));
      page.folded(all_[i].name + ": curves and confusion matrix", [&] { page.figures(figures); });
    }
  }

 private:
  void write_json(Json& json, int best) const {
    json["best_" + kind_] = name_of(trials_, best);
    add_spreads(json, all_);
    for (size_t i = 0; i < trials_.size(); ++i) {
      Json one = with_fitting({{"name", name_of(trials_, i)}}, trials_[i]);
      one.update(metrics::as_json(all_[i].metrics, false));
      json[kind_ + "s"].push_back(std::move(one));
    }
  }

  void write_tables(Writer& writer, const metrics::Metrics& overall) const {
    Page& page = writer.page();
    const std::vector<int> classes = shown_classes(overall, kPlotColours);
    writer.table(repeats_table("Each " + kind_, "", all_));
    Table spreads = class_spread_table(fmt::format("Each class: mean ± deviation over the {}s", kind_), all_, classes);
    spreads.note = "The deviation is the sample's standard deviation." + shown_classes_note(overall, kPlotColours);
    writer.table(spreads);
    for (const int c : classes) {
      page.folded(fmt::format("{} in each {}", overall.classes[c], kind_),
                  [&] { page.table(class_repeats_table("", all_, c)); });
    }
    page.figures(repeats_figures(kind_, all_, classes));
  }

  std::span<const Trial> trials_;
  std::string kind_, title_;
  std::vector<Named> all_;
};

}  // namespace

void Report::save(const std::filesystem::path& folder) const {
  std::filesystem::create_directories(plots.empty() ? folder : folder / "plots");
  write_file(folder / kMetricsFile, metrics::dump(*json));
  for (const PlotFile& plot : plots) write_file(folder / "plots" / (plot.name + ".svg"), plot.svg, Sync::skip);
  if (!private_html.empty()) write_file(folder / kPrivatePageFile, private_html);
  write_file(folder / "report.html", html);
}

Report evaluation_report(const Scoresheet& predictions, const Context& context,
                         const std::vector<Illustration>& illustrations) {
  Writer writer("Evaluation", fmt::format("Scored on {}.", images_text(predictions, "image")), context);
  const metrics::Metrics figures = metrics::evaluate(predictions, context.metrics);
  writer.headline(predictions, figures);
  writer.results("Results", figures);
  if (!illustrations.empty()) {
    const Trial trial{.test = predictions, .illustrations = illustrations};
    writer.mistakes({&trial, 1});
  }
  return writer.finish();
}

Report training_report(const Trial& trial, const Context& context) {
  std::string subject = "Trained for " + text::counted(static_cast<int64_t>(trial.history.size()), "epoch");
  if (metrics::is_defined(trial.seconds)) subject += " in " + duration_text(trial.seconds);
  if (trial.chosen_epoch > 0) subject += fmt::format(", of which epoch {} was kept", trial.chosen_epoch);
  if (trial.history.empty()) subject = "Fitted";
  if (!trial.scored().empty()) subject += ", and scored on " + scored_text(trial);
  Writer writer("Training run", subject + ".", context);

  const metrics::Metrics figures = metrics::evaluate(trial.scored(), context.metrics);
  writer.headline(trial.scored(), figures);
  say_what_was_scored(writer, trial);
  writer.json() = with_fitting(std::move(writer.json()), trial);
  writer.results(fmt::format("Results on {} data", scored_split(trial)), figures);
  if (!trial.history.empty()) {
    writer.page().heading("Training");
    writer.page().figures(training_figures(trial));
  }
  if (!trial.test.empty() && !trial.validation.empty()) {
    std::vector<Named> rows;
    writer.json()["validation"] = writer.score("Validation", trial.validation, rows);
    rows.push_back({"Test", figures});
    writer.page().table(overview_table("Validation beside test data", "", rows));
  }
  write_external(writer, {{"model", "This model", &trial.external}});
  writer.mistakes({&trial, 1});
  return writer.finish();
}

Report seeds_report(std::span<const Trial> seeds, const Context& context) {
  require_trials(seeds);
  const int best = rank(seeds, context.ranking()).front();
  const Trial& chosen = seeds[best];
  const Repeats repeats(seeds, "seed", "Seed", context);
  const std::string whose = best_text("seed " + name_of(seeds, best), chosen);
  const Cell mean = repeats.mean_accuracy();
  Writer writer("Repeated runs",
                fmt::format("{} on {} have a mean accuracy of {}{}{}. The main figures are those of {}.",
                            text::counted(static_cast<int64_t>(seeds.size()), "seed"), scored_text(chosen), mean.text,
                            mean.detail.empty() ? "" : " ", mean.detail, whose),
                context);
  const metrics::Metrics figures = metrics::evaluate(chosen.scored(), context.metrics);
  writer.headline(chosen.scored(), figures);
  say_what_was_scored(writer, chosen);
  repeats.write(writer, figures, best);
  writer.results("Results of seed " + name_of(seeds, best), figures);
  write_external(writer, {{"model", "Seed " + name_of(seeds, best), &chosen.external}});
  writer.mistakes(seeds, best);
  return writer.finish();
}

Report crossval_report(std::span<const Trial> folds, const Context& context) {
  require_trials(folds);
  const int best = rank(folds, context.ranking()).front();
  const Repeats repeats(folds, "fold", "Fold", context);
  const Scoresheet pooled = metrics::pool(parts_of(folds, &Trial::test));
  Writer writer("Cross-validation",
                fmt::format("{}, pooled over {}. Each image was scored by the model of the fold that held it out.",
                            images_text(pooled, "image"), text::counted(static_cast<int64_t>(folds.size()), "fold")),
                context);
  const metrics::Metrics figures = metrics::evaluate(pooled, context.metrics);
  writer.headline(pooled, figures);
  writer.results("Pooled results", figures);
  repeats.write(writer, figures, best);
  const Scoresheet joint = metrics::ensemble(parts_of(folds, &Trial::external));
  write_external(writer, {{"best_fold", fmt::format("Best fold ({})", name_of(folds, best)), &folds[best].external},
                          {"ensemble", "Ensemble", &joint}});
  if (!joint.empty()) {
    writer.page().paragraph(fmt::format(
        "The single model is that of {}. The ensemble averages the probabilities of all folds, and any thresholds.",
        best_text("fold " + name_of(folds, best), folds[best])));
  }
  writer.mistakes(folds);
  return writer.finish();
}

}  // namespace effnet::report
