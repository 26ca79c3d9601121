// Shell completion, made from the commands' own declarations.
#include <fmt/core.h>

#include <map>

#include "effnet/apps/cli/commands.h"
#include "effnet/models/backbones/registry.h"

namespace effnet::cli {
namespace {

// For each flag that takes one of a few words, those words.
std::map<std::string, std::string> flag_values() {
  std::map<std::string, std::string> values{{"job", " train infer"}};
  for (const KnownBackbone& backbone : known_backbones()) values["model"] += " " + backbone.name;
  for (const BuiltInRecipe& recipe : built_in_recipes()) values["recipe"] += fmt::format(" {}", recipe.name);
  for (const RecipeKey& key : recipe_keys()) {
    for (const std::string_view choice : key.choices()) values[flag_name(key)] += fmt::format(" {}", choice);
  }
  return values;
}

// The patterns of a shell's `case` on the words typed so far, inner commands first.
std::string command_cases(const CLI::App& command, const std::string& path) {
  std::string cases, words;
  for (const CLI::App* child : command.get_subcommands({})) {
    cases += command_cases(*child, path + child->get_name() + " ");
    words += " " + child->get_name();
  }
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) words += " --" + name;
  }
  // A command's other arguments are paths, which the shell completes when nothing is offered.
  return cases +
         fmt::format("    \"{}\"*) {}words=\"{}\" ;;\n", path, cases.empty() ? "[[ $word == -* ]] && " : "", words);
}

struct Completion {
  const CLI::App* root;
  std::string shell;

  void declare(CLI::App& app) {
    app.add_option("SHELL", shell, "Put this in its start-up file: eval \"$(effnet completion bash)\"")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh"}));
  }

  void run(Console& console) const {
    std::string value_cases;
    for (const auto& [flag, words] : flag_values())
      value_cases += fmt::format("    *\" --{} \") words=\"{}\" ;;\n", flag, words);
    console.print(fmt::format(R"({}_effnet() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words= typed= i
  for ((i = 1; i < COMP_CWORD; i++)); do typed+="${{COMP_WORDS[i]}} "; done
  case $typed in
{}{}  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _effnet effnet
)",
                              shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "", value_cases,
                              command_cases(*root, "")));
  }
};

}  // namespace

void add_completion(CLI::App& app, Console& console) {
  add_command<Completion>(app, console, "completion", "Print the script that completes commands in bash or zsh",
                          {&app});
}

}  // namespace effnet::cli
