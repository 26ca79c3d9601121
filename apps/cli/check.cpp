#include <nlohmann/json.hpp>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/card/card_report.h"

namespace effnet::cli {
namespace {

struct Check {
  RecipeFlags flags;

  void declare(CLI::App& app) {
    flags.add_recipe_option(app);
    flags.add(app, {"model", "width", "depth", "size", "batch_size", "optimizer", "freeze_backbone", "device",
                    "precision", "fuse", "graphs", "overlap", "threads"});
  }

  void run(Console& console) const {
    const CardReport report = report_on_card(flags.recipe(), console);
    console.print(console.json ? metrics::dump(report.json()) : report.text());
    if (!report.passed()) throw Error("the check has failed. Please report this output");
  }
};

}  // namespace

void add_check(CLI::App& app, Console& console) {
  add_command<Check>(app, console, "check", "Compare the GPU's answers with the CPU's, and time a step");
}

}  // namespace effnet::cli
