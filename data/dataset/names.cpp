#include "effnet/data/dataset/names.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <set>

#include "effnet/data/dataset/text.h"

namespace effnet {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
bool is_ascii(char c) { return static_cast<uint8_t>(c) < 0x80; }
bool is_small_letter(char c) { return (c >= 'a' && c <= 'z') || !is_ascii(c); }

// A number as its significant digits and a power of ten, so "7e2" for 700, 700.0 and 0700. It is not made a double,
// since a patient's number may have more digits than that holds.
std::optional<std::string> number_key(std::string_view number) {
  const auto take_digits = [&] {
    const std::string_view digits = number.substr(0, number.find_first_not_of("0123456789"));
    number.remove_prefix(digits.size());
    return digits;
  };
  const auto take = [&](char c) {
    const bool is_there = number.starts_with(c);
    number.remove_prefix(is_there ? 1 : 0);
    return is_there;
  };
  const bool negative = !take('+') && take('-');
  std::string digits(take_digits());
  // A comma parts thousands if three digits follow it. Otherwise it is the decimal point, as in much of Europe.
  while (number.starts_with(',') && std::min(number.find_first_not_of("0123456789", 1), number.size()) == 4) {
    take(',');
    digits += take_digits();
  }
  const std::string_view fraction = take('.') || take(',') ? take_digits() : "";
  digits += fraction;
  int16_t power = 0;
  if (take('e')) {  // only with its sign, since 1e5 may as well be the start of a hash
    if (!take('+') && !number.starts_with('-')) return std::nullopt;
    const auto [end, problem] = std::from_chars(number.data(), number.data() + number.size(), power);
    if (problem != std::errc()) return std::nullopt;
    number.remove_prefix(end - number.data());
  }
  if (digits.empty() || !number.empty()) return std::nullopt;
  const size_t first = digits.find_first_not_of('0'), end = digits.find_last_not_of('0') + 1;
  if (first == std::string::npos) return "0";
  const int64_t exponent = power + static_cast<int64_t>(digits.size() - end) - std::ssize(fraction);
  return (negative ? "-" : "") + digits.substr(first, end - first) + " e" + std::to_string(exponent);
}

}  // namespace

size_t utf8_length(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  size_t length = 0;
  while (length < text.size()) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(bytes + length, text.size() - length, &character);
    if (size <= 0) break;
    length += size;
  }
  return length;
}

std::string folded(std::string_view text) {
  if (std::all_of(text.begin(), text.end(), is_ascii)) return text::lower_case(text::trim(text));
  const std::string ended(text);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> result(
      utf8proc_NFKC_Casefold(reinterpret_cast<const utf8proc_uint8_t*>(ended.c_str())), std::free);
  // A file's name need not be UTF-8, and then only equals itself.
  return std::string(text::trim(result ? reinterpret_cast<const char*>(result.get()) : ended.c_str()));
}

std::string name_key(std::string_view name) {
  const std::string plain = folded(name);
  if (const auto number = number_key(plain)) return *number;
  std::string key;
  bool after_space = false;
  for (const char c : plain) {
    const bool is_space = c == ' ' || c == '\t' || c == '_';
    if (after_space && is_digit(c) && !key.empty() && is_digit(key.back())) key += ' ';  // 1_12 is not 11_2
    if (!is_space) key += c;
    after_space = is_space;
  }
  return key;
}

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char before = ' ';
  for (const char c : name) {
    const bool continues =
        is_digit(c) ? is_digit(before) : is_capital(before) || (!is_capital(c) && is_small_letter(before));
    before = c;
    if (!is_digit(c) && !is_capital(c) && !is_small_letter(c)) continue;
    if (!continues) words.emplace_back();
    words.back() += text::lower_case({&c, 1});
  }
  return words;
}

bool is_missing(std::string_view cell) {
  return text::is_one_of(folded(cell), {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "\\n",
                                        "#null!", "#value!", "#ref!", "#name?", "#div/0!", "#num!", "#nv"});
}

std::optional<Split> split_named(std::string_view name) {
  std::string word = folded(name);
  for (const std::string_view ending : {"dataset", "set", "data", "images", "_", "-", " "}) {
    if (word.ends_with(ending)) word.resize(word.size() - ending.size());
  }
  if (text::is_one_of(word, {"train", "training", "trainval"})) return Split::train;
  if (text::is_one_of(word, {"val", "valid", "validation", "validate", "dev"})) return Split::validation;
  if (text::is_one_of(word, {"test", "testing"})) return Split::test;
  return std::nullopt;
}

std::optional<Split> split_mentioned(std::string_view name) {
  std::set<Split> splits;
  for (const std::string& word : words_of(name)) {
    if (const auto split = split_named(word)) splits.insert(*split);
  }
  // "train_val" is all that is not for the test. "train_test" is no one split.
  if (splits.empty() || (splits.size() > 1 && splits.contains(Split::test))) return split_named(name);
  return *splits.begin();
}

}  // namespace effnet
