#include "effnet/apps/cli/recipe_flags.h"

#include <fmt/core.h>

#include <algorithm>

#include "effnet/apps/study/recipe/suggestion.h"

namespace effnet::cli {

std::string flag_name(const RecipeKey& key) {
  std::string name(key.name);
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

void RecipeFlags::add(CLI::App& command, const RecipeKey& key) {
  const std::string name = flag_name(key);
  std::string help(key.help);
  if (!key.choices().empty()) help += ": " + list_of_choices(key.choices());
  if (const std::string preset = key.text({}); !preset.empty() && preset != "[]") help += fmt::format(" [{}]", preset);

  CLI::Option* option = nullptr;
  if (std::holds_alternative<bool Recipe::*>(key.field)) {
    option = command.add_flag_function(
        fmt::format("--{0},!--no-{0}", name),
        [this, &key](int64_t count) { given_.values[&key] = count > 0 ? "true" : "false"; }, help);
  } else {
    // A list may be given in several flags. Of any other key, the last one counts.
    const bool is_list = key.text({}) == "[]";
    const auto remember = [this, &key, is_list](const CLI::results_t& texts) {
      given_.values[&key] = is_list ? CLI::detail::join(texts, ",") : texts.back();
      return true;
    };
    option = command.add_option("--" + name, remember, help)->take_all()->type_name(is_list ? "A,B" : "VALUE");
  }
  option->group(std::string(title_of(key.group)));
}

void RecipeFlags::add(CLI::App& command, const std::vector<std::string_view>& names) {
  for (const std::string_view name : names) add(command, recipe_key(name));
}

void RecipeFlags::add(CLI::App& command, KeyGroup group) {
  for (const RecipeKey& key : recipe_keys()) {
    if (key.group == group && key.name != "checkpoint_seconds") add(command, key);
  }
}

void RecipeFlags::add_recipe_option(CLI::App& command) {
  command
      .add_option("--recipe", given_.recipe,
                  "A built-in recipe (see `effnet recipe`) or a TOML file. Flags override it")
      ->type_name("NAME|FILE");
}

void RecipeFlags::add_classical(CLI::App& command) {
  add_recipe_option(command);
  for (const RecipeKey& key : recipe_keys()) {
    if (has_effect(key, true) && key.name != "classifier") add(command, key);
  }
}

void RecipeFlags::add_all(CLI::App& command) {
  add_recipe_option(command);
  for (const RecipeKey& key : recipe_keys()) add(command, key);
}

}  // namespace effnet::cli
