#include "effnet/apps/study/recipe/suggestion.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace effnet {
namespace {

// Levenshtein's, whatever the letter case.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (std::tolower(letter) == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view word, const std::vector<std::string_view>& known) {
  std::string_view nearest;
  size_t least = word.size() / 3 + 2;
  for (const std::string_view name : known) {
    size_t distance = edit_distance(word, name);
    if (word.size() > 3 && name.find(word) != std::string_view::npos) distance = std::min<size_t>(distance, 2);
    if (distance < least) least = distance, nearest = name;
  }
  return nearest.empty() ? "" : ". Did you mean " + std::string(nearest) + "?";
}

std::string list_of_choices(const std::vector<std::string_view>& choices) {
  std::string list;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (i > 0) list += i + 1 == choices.size() ? " or " : ", ";
    list += choices[i];
  }
  return list;
}

}  // namespace effnet
