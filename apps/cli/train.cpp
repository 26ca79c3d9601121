// effnet train, crossval and sweep: one study, with one or several trials.
#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/run_folder.h"
#include "effnet/apps/study/study.h"

namespace effnet::cli {
namespace {

struct Train {
  std::string name;
  std::string data, out, external;
  std::vector<std::string> variations;
  bool resume = false;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("DATA", data, kDataHelp)->required();
    CLI::Option* out_option = app.add_option("--out", out, "A new or empty folder for the run; by default a new one in runs/")->type_name("RUN");
    app.add_flag("--resume", resume, "Go on with the run in that folder, if there is one")->needs(out_option);
    app.add_option("--external", external, "A further set to score on, from another source")->type_name("DATA");
    if (name == "sweep") {
      app.add_option("--vary", variations, "A recipe key and its values. With several, every combination is tried")
          ->type_name("KEY=A,B")->allow_extra_args(false);
    }
    flags.add_all(app);
  }

  void run(Console& console) const {
    const RunPlan before = (resume ? stored_plan(out) : std::nullopt).value_or(RunPlan{});
    Study study{.data = data,
                .out = out.empty() ? unused_path("runs/" + name) : std::filesystem::path(out),
                .recipe = flags.recipe(before.recipe),
                .variations = variations.empty() ? before.variations : variations,
                .external = external,
                .resume = resume};
    if (name == "crossval" && study.recipe.folds == 0) study.recipe.folds = 5;
    if (name == "sweep" && study.variations.empty()) throw UsageError("sweep needs --vary, as in --vary optimizer=adam,sgd");
    console.print(run_study(study, console));
    console.note("The report is " + (study.out / "report.html").string());
  }
};

}  // namespace

void add_training_commands(CLI::App& app, Console& console) {
  add_command<Train>(app, console, "train", "Fine-tune a pretrained network on labelled images", {"train"});
  add_command<Train>(app, console, "crossval", "Cross-validate, with patients and copies kept in one fold", {"crossval"});
  add_command<Train>(app, console, "sweep", "Compare settings, ranked on validation data", {"sweep"});
}

}  // namespace effnet::cli
