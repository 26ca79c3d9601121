#include <nlohmann/json.hpp>

#include "effnet/apps/cli/commands.h"

namespace effnet::cli {
namespace {

struct ShowRecipe {
  std::string name;

  void declare(CLI::App& app) { app.add_option("NAME", name, "The recipe to print, for you to copy and edit"); }

  void run(Console& console) const {
    if (!name.empty()) {
      const std::string toml = recipe_text(name);
      return console.print(console.json ? metrics::dump({{"name", name}, {"toml", toml}}) : toml);
    }
    report::Table table{.word_columns = 2};
    table.add({"default", "Every key, with its default value."});
    for (const BuiltInRecipe& recipe : built_in_recipes()) {  // each starts with a comment of one line
      table.add({std::string(recipe.name), std::string(recipe.toml.substr(2, recipe.toml.find('\n') - 2))});
    }
    metrics::Json json;
    for (const report::Row& row : table.rows) json[row.cells[0].text] = row.cells[1].text;
    console.print(console.json ? metrics::dump(json) : report::as_text(table));
  }
};

}  // namespace

void add_recipe(CLI::App& app, Console& console) {
  add_command<ShowRecipe>(app, console, "recipe", "List the built-in recipes, or print one");
}

}  // namespace effnet::cli
