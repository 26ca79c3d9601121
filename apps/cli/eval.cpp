#include <charconv>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/evaluation.h"

namespace effnet::cli {
namespace {

// Each is 0.3 or Effusion=0.3.
std::map<std::string, float> parse_thresholds(const std::vector<std::string>& texts) {
  std::map<std::string, float> thresholds;
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    const bool is_named = equals != std::string::npos;
    float value = 0;
    const auto [end, error] =
        std::from_chars(text.data() + (is_named ? equals + 1 : 0), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      throw UsageError("--threshold takes a probability such as 0.3, or CLASS=0.3, not \"" + text + "\"");
    thresholds[is_named ? text.substr(0, equals) : ""] = value;
  }
  return thresholds;
}

struct Eval {
  std::string model, data, out;
  std::vector<std::string> thresholds;
  bool all_splits = false, ensemble = false;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("MODEL", model, kModelHelp)->required();
    app.add_option("DATA", data, kDataHelp)->required();
    app.add_flag("--all-splits", all_splits, "Score every image, even if DATA has a test split");
    app.add_option("--out", out, "A new or empty folder for report.html, metrics.json and predictions.csv")
        ->type_name("FOLDER");
    app.add_option("--threshold", thresholds,
                   "In place of the model's own: the probability that flags the positive class or every finding, or "
                   "NAME=P. May be repeated")
        ->type_name("[NAME=]P")
        ->allow_extra_args(false);
    app.add_flag("--ensemble", ensemble, "Average all the folds and seeds of a run, in place of its best model");
    flags.add(app, keys_for(KeyUse::evaluation));
  }

  void run(Console& console) const {
    console.print(run_evaluation({model, data, all_splits, flags.recipe(), out, parse_thresholds(thresholds), ensemble},
                                 console));
  }
};

}  // namespace

void add_eval(CLI::App& app, Console& console) {
  add_command<Eval>(app, console, "eval", "Score a model on labelled images");
}

}  // namespace effnet::cli
