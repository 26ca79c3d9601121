#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/infer/predict_files.h"

namespace effnet::cli {
namespace {

// Prints each prediction as it comes, as a line or as an item of a JSON list.
class PredictionPrinter {
 public:
  PredictionPrinter(Console& console, const ImageClassifier& model, int top)
      : console_(console),
        classes_(model.classes()),
        threshold_(model.threshold),
        top_(std::min<size_t>(top, classes_.size())) {}

  void print(const Prediction& prediction, const std::string& heat_map) {
    console_.print(console_.json ? (std::exchange(begun_, true) ? ",\n  " : "[\n  ") + as_item(prediction, heat_map)
                                 : as_line(prediction));
  }
  void finish() {
    if (console_.json) console_.print(begun_ ? "\n]\n" : "[]\n");
  }

 private:
  bool is_flagged(const Prediction& prediction) const {
    return prediction.probabilities[std::max(0, find_class(classes_, threshold_.positive))] >= *threshold_.value;
  }

  std::string as_item(const Prediction& prediction, const std::string& heat_map) const {
    metrics::Json item{{"path", prediction.path}};
    if (!prediction.error.empty()) {
      item["error"] = prediction.error;
    } else {
      item["label"] = classes_[prediction.label];
      metrics::Json::object_t probabilities;  // appended to directly, since it finds a key by trying them all
      for (size_t k = 0; k < classes_.size(); ++k) probabilities.emplace_back(classes_[k], prediction.probabilities[k]);
      item["probabilities"] = std::move(probabilities);
      if (threshold_.value) item["flagged"] = is_flagged(prediction);
      if (!heat_map.empty()) item["heatmap"] = heat_map;
    }
    return item.dump(-1, ' ', false, metrics::Json::error_handler_t::replace);
  }

  std::string as_line(const Prediction& prediction) const {
    if (!prediction.error.empty()) return report::printable("skipped: " + prediction.error) + "\n";
    std::vector<int> order(classes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return prediction.probabilities[a] > prediction.probabilities[b]; });
    std::string line = prediction.path + ":";
    for (size_t i = 0; i < top_; ++i)
      line +=
          fmt::format("{} {} {:.1f}%", i > 0 ? "," : "", classes_[order[i]], 100 * prediction.probabilities[order[i]]);
    if (threshold_.value && is_flagged(prediction)) line += fmt::format(" (flagged as {})", threshold_.positive);
    return report::printable(line) + "\n";
  }

  Console& console_;
  std::vector<std::string> classes_;
  Threshold threshold_;
  size_t top_;
  bool begun_ = false;
};

struct Predict {
  std::string source, heat_maps;
  std::vector<std::string> images;
  int top = 3;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("MODEL", source, kModelHelp)->required();
    app.add_option("IMAGE", images, "Image files, or folders of them")->required();
    app.add_option("--heatmaps", heat_maps, "Write each image's Grad-CAM overlay there, as NAME.heatmap.png")
        ->type_name("FOLDER");
    app.add_option("--top", top, "How many classes a line shows [3]")->check(CLI::PositiveNumber);
    flags.add(app,
              {"model", "skip_unreadable", "device", "precision", "fuse", "graphs", "overlap", "check", "threads"});
  }

  void run(Console& console) const {
    const Recipe recipe = flags.recipe();
    const std::vector<std::string> paths =
        list_images(std::vector<std::filesystem::path>(images.begin(), images.end()));
    std::optional<PredictionPrinter> printer;
    HeatMapNames names(heat_maps);
    const auto heat_map_file = [&](const Prediction& prediction) {
      return heat_maps.empty() || !prediction.error.empty() ? "" : names.claim(prediction.path);
    };
    std::string errors;
    int64_t done = 0;  // where the CPU takes over from a card that is rejected
    on_machine(recipe, console, {}, [&](const Machine& machine) {
      const std::unique_ptr<ImageClassifier> model = stored_classifier(source, recipe, machine.device(), console);
      if (!heat_maps.empty() && !model->has_heat_maps()) {
        throw UsageError(fmt::format("--heatmaps needs a network, and {} is {}", source, model->name()));
      }
      if (!heat_maps.empty()) std::filesystem::create_directories(heat_maps);
      if (!printer) printer.emplace(console, *model, top);
      predict_batches(*model, machine.device(), std::span(paths).subspan(done), [&](std::span<const Prediction> batch) {
        std::vector<std::string> files(batch.size());
        std::ranges::transform(batch, files.begin(), heat_map_file);
        if (!heat_maps.empty()) write_heat_maps(*model, batch, files);
        for (size_t i = 0; i < batch.size(); ++i) {
          if (batch[i].error.empty() || recipe.skip_unreadable) {
            printer->print(batch[i], files[i]);
          } else {
            errors += batch[i].error + "\n";
          }
        }
        console.progress({"predicting", "images"}, done += std::ssize(batch), std::ssize(paths));
      });
    });
    if (printer) printer->finish();
    if (!errors.empty()) throw Error(errors + "Mend or remove what cannot be read, or pass --skip-unreadable");
  }
};

}  // namespace

void add_predict(CLI::App& app, Console& console) { add_command<Predict>(app, console, "predict", "Classify images"); }

}  // namespace effnet::cli
