// effnet train, crossval, sweep and classical: one study, with one or several trials.
#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/recipe/suggestion.h"
#include "effnet/apps/study/requests.h"
#include "effnet/models/classical/pipeline.h"

namespace effnet::cli {
namespace {

struct Train {
  [[maybe_unused]] static constexpr bool kUsesAllRanks = true;

  std::string name;
  std::string data, out, external;
  std::vector<std::string> variations, classifiers;
  std::map<std::string, std::string> external_keys;
  bool resume = false;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("DATA", data, kDataHelp)->required();
    CLI::Option* out_option =
        app.add_option("--out", out, "A new or empty folder for the run; by default a new one in runs/")
            ->type_name("RUN");
    app.add_flag("--resume", resume, "Go on with the run in that folder, if there is one")->needs(out_option);
    app.add_option("--external", external, "A further set to score on, from another source")->type_name("DATA");
    for (const std::string_view key : keys_for(KeyUse::external)) {
      const std::string flag = flag_name(recipe_key(key));
      const auto remember = [this, key](const std::string& text) { external_keys[std::string(key)] = text; };
      app.add_option_function<std::string>("--external-" + flag, remember, "Its own --" + flag)
          ->type_name("VALUE")
          ->needs("--external")
          ->group("External set");
    }
    if (name == "sweep" || name == "classical") {
      app.add_option("--vary", variations,
                     "A recipe key, or recipe, and its values. With several, every combination is tried")
          ->type_name("KEY=A,B")
          ->allow_extra_args(false);
    }
    if (name != "classical") return flags.add_all(app);
    const std::vector<std::string_view> kinds(classical::kKindNames.begin(), classical::kKindNames.end());
    app.add_option("--classifier", classifiers, "By default all. One or more of " + list_of_choices(kinds))
        ->type_name("A,B")
        ->delimiter(',')
        ->allow_extra_args(false);
    flags.add_classical(app);
  }

  void run(Console& console) const {
    const std::optional<FinishedStudy> study =
        run_request({name, data, out, flags.given(), variations, classifiers, external, external_keys, resume}, console,
                    console.ranks);
    if (!study) return;
    console.print(study->report);
    console.note("The report is " + (study->folder / "report.html").string());
  }
};

}  // namespace

void add_training_commands(CLI::App& app, Console& console) {
  add_command<Train>(app, console, "train", "Fine-tune a pretrained network on labelled images", {"train"});
  add_command<Train>(app, console, "crossval", "Cross-validate, with patients and copies kept in one fold",
                     {"crossval"});
  add_command<Train>(app, console, "sweep", "Compare settings, ranked on validation data", {"sweep"});
  add_command<Train>(app, console, "classical", "Fit classical classifiers to HSV statistics or pooled features",
                     {"classical"});
}

}  // namespace effnet::cli
