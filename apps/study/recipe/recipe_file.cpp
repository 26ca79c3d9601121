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

template <class T>
concept IsChoice = requires {
  T::words();
};

std::string spell(const IsChoice auto& value, bool quoted) { return spell(std::string(value.word()), quoted); }

// With read(to), which is for all but a Choice. Returns what the value should have been, or null if it was.
template <class T, class Read>
const char* read_value(std::string_view key, T& to, const Read& read) {
  if constexpr (IsChoice<T>) {
    std::string word;
    if (!read(word)) return kKindOf<std::string>;
    to = T(word, key);
    return nullptr;
  } else {
    return read(to) ? nullptr : kKindOf<T>;
  }
}

}  // namespace

size_t place_of_word(std::string_view what, std::string_view word, std::span<const std::string_view> words) {
  if (const auto found = std::ranges::find(words, word); found != words.end()) return found - words.begin();
  const std::vector known(words.begin(), words.end());
  throw UsageError(
      fmt::format("{} must be {}, not \"{}\"{}", what, list_of_choices(known), word, suggestion(word, known)));
}

std::vector<std::string_view> RecipeKey::choices() const {
  const auto words = []<class T>(T Recipe::*) -> std::vector<std::string_view> {
    if constexpr (IsChoice<T>) return {T::words().begin(), T::words().end()};
    return {};
  };
  return std::visit(words, field);
}

void RecipeKey::set(Recipe& recipe, std::string_view text) const {
  const auto read = [&](auto member) {
    if (const char* kind = read_value(name, recipe.*member, [&](auto& to) { return read_flag(text, to); }))
      throw UsageError(fmt::format("{} must be {}, not \"{}\"", name, kind, text));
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
      const auto read = [&](auto member) {
        if (const char* kind = read_value(key.name, base.*member, [&](auto& to) { return read_node(node, to); }))
          throw UsageError(fmt::format("{} must be {}", key.name, kind));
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
    const std::string choices = key.choices().empty() ? "" : fmt::format(" ({})", list_of_choices(key.choices()));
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
