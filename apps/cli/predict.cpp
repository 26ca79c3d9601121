#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/infer/ensemble.h"
#include "effnet/apps/study/infer/grad_cam.h"
#include "effnet/apps/study/infer/prediction_text.h"
#include "effnet/apps/study/requests.h"
#include "effnet/apps/study/run/run_folder.h"

namespace effnet::cli {
namespace {

// Writes each prediction as it comes: as a line or an item of a JSON list, and as a row of any CSV file.
class PredictionPrinter {
 public:
  // `csv` is empty for none, or "-" for standard output.
  PredictionPrinter(Console& console, PredictionText text, int top, const std::string& csv)
      : console_(console), text_(std::move(text)), top_(top), has_csv_(!csv.empty()) {
    if (has_csv_ && csv != "-") file_.emplace(csv);
    if (has_csv_) add_to_csv(text_.csv_header());
  }

  // A row is written for every image, so that none goes missing from a table. The rest is only if `is_shown`.
  void print(const Prediction& prediction, const HeatMapFiles& heat_maps, bool is_shown) {
    if (has_csv_) add_to_csv(text_.csv_row(prediction));
    if (!is_shown) return;
    if (console_.json) {
      console_.print((std::exchange(begun_, true) ? ",\n  " : "[\n  ") + text_.json(prediction, heat_maps));
    } else if (!has_csv_) {
      console_.print(text_.line(prediction, top_));
    }
  }
  void finish() {
    if (file_) file_->commit();
    if (console_.json) console_.print(begun_ ? "\n]\n" : "[]\n");
  }

 private:
  void add_to_csv(const std::string& row) { file_ ? file_->append(row) : console_.print(row); }

  Console& console_;
  PredictionText text_;
  int top_;
  bool has_csv_, begun_ = false;
  std::optional<AtomicFile> file_;
};

struct Predict {
  std::string source, heat_maps, heat_map_of, csv;
  std::vector<std::string> inputs;
  int top = 0;
  bool ensemble = false, overwrite = false;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("MODEL", source, kModelHelp)->required();
    app.add_option("IMAGE", inputs, "Image files, folders of them, or tables that list them")->required();
    app.add_option("--csv", csv, "Write the predictions as a table; - is standard output")->type_name("FILE");
    app.add_flag("--overwrite", overwrite, "Replace the file that --csv names")->needs("--csv");
    app.add_flag("--ensemble", ensemble, "Average the models of all of a run's folds and seeds");
    app.add_option("--heatmaps", heat_maps,
                   "Write Grad-CAM overlays there, of what is flagged or else the likeliest class")
        ->type_name("FOLDER");
    app.add_option("--heatmap-of", heat_map_of, "Of this class or finding instead, whatever is predicted")
        ->type_name("CLASS")
        ->needs("--heatmaps");
    app.add_option("--top", top, "How many classes a line shows [3, or all findings]")->check(CLI::PositiveNumber);
    flags.add(app, keys_for(KeyUse::listing));
    flags.add(app, keys_for(KeyUse::prediction));
  }

  void check_csv(const std::vector<std::string>& paths, const Console& console) const {
    namespace fs = std::filesystem;
    if (csv == "-" && console.json) throw UsageError("--csv - and --json would share standard output. Name a file");
    if (csv.empty() || csv == "-" || !fs::exists(fs::symlink_status(csv))) return;
    std::error_code absent;
    const auto is_it = [&](const fs::path& other) { return fs::equivalent(csv, other, absent); };
    const fs::path folder = fs::path(csv).parent_path();
    const auto is_it_in_run = [&](const char* name) { return is_it(folder / name); };
    constexpr std::array kRecords{run_files::kSplit, run_files::kHistory, run_files::kPredictions,
                                  run_files::kExternalPredictions};
    const bool is_record = fs::exists(folder / kModelFileName) && std::ranges::any_of(kRecords, is_it_in_run);
    if (is_record || is_it(source) || is_it(folder / kModelFileName) || std::ranges::any_of(inputs, is_it) ||
        std::ranges::any_of(paths, is_it))
      throw UsageError(fmt::format("{} is an input, or a run's own file. Choose another --csv", csv));
    if (!overwrite) throw Error(fmt::format("{} exists already. Choose another --csv, or pass --overwrite", csv));
  }

  // The class that --heatmap-of names, or -1.
  int prepare_heat_maps(const ImageClassifier& model) const {
    if (heat_maps.empty()) return -1;
    if (!model.has_heat_maps())
      throw UsageError(fmt::format("--heatmaps needs a network, and {} is {}", source, model.name()));
    const int named = heat_map_of.empty() ? -1 : heat_map_class(model.classes(), heat_map_of);
    std::filesystem::create_directories(heat_maps);
    return named;
  }

  void run(Console& console) const {
    const Recipe recipe = flags.recipe();
    const std::vector<std::string> paths = list_inputs(inputs, recipe, console);
    check_csv(paths, console);
    std::optional<PredictionPrinter> printer;
    HeatMapNames names(heat_maps);
    std::string errors;
    int64_t done = 0;  // where the CPU takes over from a card that is rejected
    int64_t unfamiliar = 0, without_map = 0;
    on_machine(recipe, console, {}, [&](const Machine& machine) {
      const std::unique_ptr<ImageClassifier> model =
          (ensemble ? stored_ensemble : stored_classifier)(source, recipe, machine.device(), console);
      const int named = prepare_heat_maps(*model);
      if (!printer) {
        printer.emplace(console, PredictionText(*model, announce_model(source, ensemble, console)), top, csv);
        if (!model->knows_familiar())
          console.note("This model holds no summary of its training images, so it marks no image as unfamiliar.");
      }
      predict_batches(*model, machine.device(), std::span(paths).subspan(done), [&](std::span<const Prediction> batch) {
        const std::vector<HeatMapFiles> files =
            heat_maps.empty() ? std::vector<HeatMapFiles>(batch.size()) : explain_answers(*model, batch, names, named);
        for (size_t i = 0; i < batch.size(); ++i) {
          const bool is_read = batch[i].error.empty();
          printer->print(batch[i], files[i], is_read || recipe.skip_unreadable);
          if (!is_read && !recipe.skip_unreadable) errors += batch[i].error + "\n";
          if (batch[i].is_unfamiliar()) ++unfamiliar;
          if (is_read && !heat_maps.empty() && files[i].empty()) ++without_map;
        }
        console.progress({"predicting", "images"}, done += std::ssize(batch), std::ssize(paths));
      });
    });
    if (printer) printer->finish();
    if (unfamiliar > 0) {
      console.note(fmt::format(
          "Unfamiliar, that is unlike the training images: {} of {}. Do not rely on those answers.", unfamiliar, done));
    }
    if (without_map > 0) {
      console.note(
          fmt::format("Without a heat map, as nothing is flagged: {} of {}. --heatmap-of FINDING gives all one.",
                      without_map, done));
    }
    if (!csv.empty() && csv != "-") console.note(fmt::format("Wrote {}.", csv));
    if (!errors.empty()) throw Error(errors + "Mend or remove what cannot be read, or pass --skip-unreadable");
  }
};

}  // namespace

void add_predict(CLI::App& app, Console& console) { add_command<Predict>(app, console, "predict", "Classify images"); }

}  // namespace effnet::cli
