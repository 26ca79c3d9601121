// Small helpers for names and for the sentences of notes and errors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace effnet::text {

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  return lower;
}

inline std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// "1,124"
inline std::string counted(int64_t count) {
  return count < 1000 ? std::to_string(count)
                      : counted(count / 1000) + "," + std::to_string(1000 + count % 1000).substr(1);
}

// "1 image", "1,124 images", "2 classes"
inline std::string counted(int64_t count, std::string_view noun) {
  return counted(count).append(" ").append(noun).append(count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

// "a, b, c", or the first ten "and 990 more".
inline std::string listed(const std::vector<std::string>& names) {
  constexpr size_t kShown = 10;
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) list += (i > 0 ? ", " : "") + names[i];
  return names.size() > kShown ? list + " and " + std::to_string(names.size() - kShown) + " more" : list;
}

}  // namespace effnet::text
