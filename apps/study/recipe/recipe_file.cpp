// Recipes as TOML, and as the text of flags.
#include <fmt/core.h>

#include <filesystem>
#include <sstream>

#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/apps/study/recipe/suggestion.h"
#include "effnet/apps/study/recipe/toml.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"

namespace effnet {
namespace {

template <class T>
constexpr const char* kKindOf = "a list";
template <>
constexpr const char* kKindOf<bool> = "true or false";
template <>
constexpr const char* kKindOf<int> = "a whole number";
template <>
constexpr const char* kKindOf<double> = "a number";
template <>
constexpr const char* kKindOf<std::string> = "text in quotes";
template <>
constexpr const char* kKindOf<std::vector<int>> = "a list of whole numbers";

// Each of these returns false for a value of the wrong kind.

template <class T>
bool read_node(const toml::node& node, T& to) {
  const bool right_kind = std::is_same_v<T, bool> == node.is_boolean();
  const std::optional<T> value = node.value<T>();
  if (right_kind && value) to = *value;
  return right_kind && value;
}

template <class T>
bool read_node(const toml::node& node, std::vector<T>& to) {
  to.clear();
  if (!node.is_array()) return false;
  return std::all_of(node.as_array()->begin(), node.as_array()->end(),
                     [&](const toml::node& item) { return read_node(item, to.emplace_back()); });
}

template <class T>
bool read_toml_text(std::string_view text, T& to) {
  if (const std::string ascii = toml_in_ascii(text); ascii != text && !read_toml_text(ascii, to)) return false;
  try {
    const toml::table table = toml::parse(fmt::format("value = {}", text));
    return table.size() == 1 && read_node(*table.get("value"), to);
  } catch (const toml::parse_error&) {
    return false;
  }
}

template <class T>
bool read_flag(std::string_view text, T& to) {
  return read_toml_text(text, to);
}

bool read_flag(std::string_view text, double& to) {  // .5 too, which TOML forbids
  std::istringstream in{std::string(text)};
  return in >> to && in.eof();
}

bool read_flag(std::string_view text, std::string& to) {
  to = text;
  return true;
}

template <class T>
bool read_flag(std::string_view text, std::vector<T>& to) {
  if (text.starts_with('[')) return read_toml_text(text, to);
  to.clear();
  std::istringstream in{std::string(text)};
  for (std::string item; std::getline(in >> std::ws, item, ',');) {
    if (!read_flag(item, to.emplace_back())) return false;
  }
  return true;
}

template <class T>
std::string spell(const T& value, bool /*quoted*/) {
  return fmt::format("{}", value);
}

std::string spell(const std::string& value, bool quoted) {
  if (!quoted) return value;
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(value), toml::format_flags::allow_unicode_strings);
  return out.str();
}

template <class T>
std::string spell(const std::vector<T>& values, bool quoted) {
  std::string text;
  for (const T& value : values) text += (text.empty() ? "" : ", ") + spell(value, quoted);
  return "[" + text + "]";
}

}  // namespace

void RecipeKey::set(Recipe& recipe, std::string_view text) const {
  const auto read = [&]<class T>(T Recipe::*member) {
    if (!read_flag(text, recipe.*member))
      throw UsageError(fmt::format("{} must be {}, not \"{}\"", name, kKindOf<T>, text));
  };
  std::visit(read, field);
}

std::string RecipeKey::toml_value(const Recipe& recipe) const {
  return std::visit([&](auto member) { return spell(recipe.*member, true); }, field);
}

std::string RecipeKey::text(const Recipe& recipe) const {
  return std::visit([&](auto member) { return spell(recipe.*member, false); }, field);
}

Recipe parse_recipe(std::string_view toml, std::string_view origin, Recipe base) {
  // toml++ recurses once for each dot of a key, without a limit.
  constexpr size_t kMostDots = 2000;
  if (static_cast<size_t>(std::count(toml.begin(), toml.end(), '.')) > kMostDots) {
    throw UsageError(fmt::format("{} is too long to be a recipe", origin));
  }
  if (const std::string ascii = toml_in_ascii(toml); ascii != toml) parse_recipe(ascii, origin);
  toml::source_index line = 0;
  try {
    const toml::table table = toml::parse(toml);
    for (const auto& entry : table) {
      const toml::node& node = entry.second;
      line = node.source().begin.line;
      if (node.is_table())
        throw UsageError(fmt::format("a recipe has no sections. Remove the line [{}]", entry.first.str()));
      const RecipeKey& key = recipe_key(entry.first.str());
      const auto read = [&]<class T>(T Recipe::*member) {
        if (!read_node(node, base.*member)) throw UsageError(fmt::format("{} must be {}", key.name, kKindOf<T>));
      };
      std::visit(read, key.field);
    }
  } catch (const toml::parse_error& error) {
    throw UsageError(fmt::format("{}, line {}: {}", origin, error.source().begin.line, error.description()));
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}, line {}: {}", origin, line, error.what()));
  }
  return base;
}

std::string to_toml(const Recipe& recipe) {
  std::string text;
  std::string_view title;
  for (const RecipeKey& key : recipe_keys()) {
    if (title_of(key.group) != title)
      text += fmt::format("{}# {}\n", text.empty() ? "" : "\n", title = title_of(key.group));
    const std::string choices = key.choices.empty() ? "" : fmt::format(" ({})", list_of_choices(key.choices));
    text +=
        fmt::format("{:<32}  # {}{}\n", fmt::format("{} = {}", key.name, key.toml_value(recipe)), key.help, choices);
  }
  return text;
}

std::string recipe_text(const std::string& name_or_file) {
  if (name_or_file == "default") return to_toml({});
  std::vector<std::string_view> known{"default"};
  for (const BuiltInRecipe& recipe : built_in_recipes()) {
    if (recipe.name == name_or_file) return std::string(recipe.toml);
    known.push_back(recipe.name);
  }
  if (std::filesystem::exists(name_or_file)) return read_file(name_or_file);
  throw UsageError(fmt::format("the recipe {} is neither a file nor one of {}{}", name_or_file, list_of_choices(known),
                               suggestion(name_or_file, known)));
}

Recipe load_recipe(const std::string& name_or_file, Recipe base) {
  return parse_recipe(recipe_text(name_or_file), name_or_file, std::move(base));
}

}  // namespace effnet
