#include <fmt/core.h>

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <thread>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/recipe/suggestion.h"

namespace effnet::cli {
namespace {

constexpr int kFailure = 1, kWrongUsage = 2;

// CLI11 would say only that a command is required, or that an argument was not expected.
std::string explain_usage(CLI::App& app, const CLI::ParseError& error) {
  CLI::App* command = &app;
  std::string path = "effnet";
  while (!command->get_subcommands().empty()) path += " " + (command = command->get_subcommands()[0])->get_name();
  const std::vector<std::string> left = command->remaining();
  if (left.empty()) return fmt::format("{}. See `{} --help`", error.what(), path);

  std::vector<std::string> names;
  for (const CLI::App* child : command->get_subcommands({})) names.push_back(child->get_name());
  for (const CLI::Option* option : command->get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  const std::string advice = suggestion(left[0].substr(0, left[0].find('=')), {names.begin(), names.end()});
  return fmt::format("`{}` does not take {}{}", path, left[0],
                     advice.empty() ? fmt::format(". See `{} --help`", path) : advice);
}

int run(int argc, char** argv, Console& console) {
  CLI::App app("Fine-tune and evaluate EfficientNets.", "effnet");
  app.set_version_flag("--version", "effnet " EFFNET_VERSION);
  app.require_subcommand(1);
  app.get_formatter()->column_width(36);
  for (const auto add :
       {add_training_commands, add_eval, add_compare, add_predict, add_features, add_audit, add_augment, add_explain,
        add_export, add_recipe, add_bench, add_check, add_demo, add_fetch, add_completion, add_info}) {
    add(app, console);
  }
  if (argc == 1) {
    console.note(app.help());
    return kWrongUsage;
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return console.ranks.is_first() ? app.exit(request) : 0;
  } catch (const CLI::ParseError& error) {
    throw UsageError(explain_usage(app, error));
  }
  return 0;
}

// Most failures strike all ranks alike, and are told once: rank 0 ends the job before the others speak.
int fail(std::string message, int status, Console& console, const std::optional<ClusterJob>& job) {
  if (!console.ranks.is_first()) {
    std::this_thread::sleep_for(std::chrono::seconds(2));
    message = fmt::format("rank {}: {}", console.ranks.rank(), message);
  }
  console.error(message);
  if (job) job->abort(status);
  return status;
}

}  // namespace

}  // namespace effnet::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes is then an error like a full disk
  // XGBoost's threads would spin while they wait for one whose core another program has, which halves its speed.
  setenv("OMP_WAIT_POLICY", "passive", /*overwrite=*/0);
  namespace cli = effnet::cli;
  cli::Console console;
  std::optional<effnet::ClusterJob> job;
  try {
    console.ranks = job.emplace().ranks();
    return cli::run(argc, argv, console);
  } catch (const effnet::UsageError& error) {
    return cli::fail(error.what(), cli::kWrongUsage, console, job);
  } catch (const std::bad_alloc&) {
    return cli::fail("out of memory", cli::kFailure, console, job);
  } catch (const std::exception& error) {
    return cli::fail(error.what(), cli::kFailure, console, job);
  }
}
