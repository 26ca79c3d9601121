// toml++, compiled from its headers, and kept away from two faults that version 3.3 has on bad input.
#pragma once

// It asserts things that bad input makes false, just before it would report that input properly. TOML_ASSERT is the
// setting that turns assertions off. Under NDEBUG it is ignored, and the compiler is told to rely on them instead.
#pragma push_macro("NDEBUG")
#undef NDEBUG
#define TOML_ASSERT(condition) static_assert(true)
#include <toml++/toml.h>
#pragma pop_macro("NDEBUG")

#include <string>
#include <string_view>

namespace effnet {

// Asking it whether a letter such as é is white space has undefined results. It asks that everywhere but in a comment
// or a value in quotes, and there too after a backslash that joins two lines. So text with such letters is first read
// with this stand-in for it, which is refused if one is out of place.
inline std::string toml_in_ascii(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string ascii(text);
  for (size_t i = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0, word_end = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte > 127) {
      const bool follows_join =
          text[word_end] == '\\' && text.substr(word_end, i - word_end).find('\n') != std::string_view::npos;
      ascii[i] = follows_join ? '\x01' : '?';  // no TOML may hold the first
    }
    if (byte > ' ') word_end = i;
  }
  return ascii;
}

}  // namespace effnet
