#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/evaluation.h"

namespace effnet::cli {
namespace {

struct Eval {
  std::string model, data, out;
  bool all_splits = false;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("MODEL", model, kModelHelp)->required();
    app.add_option("DATA", data, kDataHelp)->required();
    app.add_flag("--all-splits", all_splits, "Score every image, even if DATA has a test split");
    app.add_option("--out", out, "A new or empty folder for report.html, metrics.json and predictions.csv")
        ->type_name("FOLDER");
    flags.add(app, {"model", "positive"});
    flags.add(app, KeyGroup::data);
    flags.add(app, KeyGroup::machine);
  }

  void run(Console& console) const {
    console.print(run_evaluation({model, data, all_splits, flags.recipe(), out}, console));
  }
};

}  // namespace

void add_eval(CLI::App& app, Console& console) {
  add_command<Eval>(app, console, "eval", "Score a model on labelled images");
}

}  // namespace effnet::cli
