// A setting with a few possible values. Code sees an enum, so the compiler finds a switch that forgets one. Files,
// flags and programs may spell it as a word: recipe.optimizer = "sgd".
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace effnet {

// Throws a UsageError that starts with `what`, and lists the words.
size_t place_of_word(std::string_view what, std::string_view word, std::span<const std::string_view> words);

// `kWords` is an array in the enumerators' order.
template <class Enum, const auto& kWords>
class Choice {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr Choice(Enum value = {}) : value_(value) {}
  Choice(const char* word) : Choice(word, "a recipe's choice") {}
  Choice(const std::string& word) : Choice(word.c_str()) {}
  constexpr operator Enum() const { return value_; }
  // NOLINTEND(google-explicit-constructor)
  Choice(std::string_view word, std::string_view key) : value_(static_cast<Enum>(place_of_word(key, word, kWords))) {}

  static std::span<const std::string_view> words() { return kWords; }
  std::string_view word() const { return kWords.at(static_cast<size_t>(value_)); }

  bool operator==(const Choice&) const = default;
  bool operator==(Enum value) const { return value_ == value; }

 private:
  Enum value_;
};

}  // namespace effnet
