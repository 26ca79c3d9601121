#include "effnet/apps/study/report/audit.h"

#include <nlohmann/json.hpp>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/run/sources.h"
#include "effnet/data/cache/cache.h"
#include "effnet/kernels/platform/system.h"

namespace effnet::cli {
namespace {

struct AuditCommand {
  std::vector<std::string> sources;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("DATA", sources, std::string(kDataHelp) + ". Several are also compared with each other")->required();
    flags.add(app, KeyGroup::data);
    flags.add(app, {std::string_view("threads")});
  }

  void run(Console& console) const {
    const Recipe recipe = flags.recipe();
    set_thread_count(recipe.threads);
    const bool several = sources.size() > 1;
    std::vector<Dataset> sets;
    for (const std::string& source : sources) {
      const Recipe own = several ? without_foreign_columns(recipe, source) : recipe;
      if (own != recipe) console.note(source + " lacks a column that was named, so its own are used.");
      sets.push_back(read_source(source, own, {.may_lack_classes = several}));
    }
    std::vector<const Dataset*> examined;
    for (Dataset& set : sets) {
      for (const std::string& note : set.notes) console.note(note + ".");
      examine(set, console.reporter({"decoding", "images"}));
      examined.push_back(&set);
    }
    const Audit audit = audit_datasets(examined);
    console.print(console.json ? metrics::dump(report::audit_json(examined, audit))
                               : report::audit_text(examined, audit));
  }
};

}  // namespace

void add_audit(CLI::App& app, Console& console) {
  add_command<AuditCommand>(app, console, "audit", "Find copies, leaks, label conflicts and shortcuts in data");
}

}  // namespace effnet::cli
