#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/requests.h"

namespace effnet::cli {
namespace {

struct AuditCommand {
  std::vector<std::string> sources;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("DATA", sources, std::string(kDataHelp) + ". Several are also compared with each other")->required();
    flags.add(app, keys_for(KeyUse::audit));
  }

  void run(Console& console) const { console.print(run_audit(sources, flags.recipe(), console)); }
};

}  // namespace

void add_audit(CLI::App& app, Console& console) {
  add_command<AuditCommand>(app, console, "audit", "Find copies, leaks, label conflicts and shortcuts in data");
}

}  // namespace effnet::cli
