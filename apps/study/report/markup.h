// HTML and SVG that are escaped by construction: a string becomes Markup only as text, and tags come only from
// element().
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace effnet::report {

struct Attribute {
  Attribute(const char* name, std::string value) : name(name), value(std::move(value)) {}
  // Rounded to two decimals.
  Attribute(const char* name, double number);

  const char* name;
  std::string value;
};

class Markup {
 public:
  Markup() = default;
  Markup(const std::string& text);
  Markup(const char* text) : Markup(std::string(text)) {}

  // For literals of the program, such as a style sheet.
  static Markup verbatim(const char* source);

  Markup& operator+=(const Markup& more);
  friend Markup operator+(Markup first, const Markup& second) { return std::move(first += second); }

  const std::string& str() const { return source_; }

 private:
  friend Markup element(const char* name, const std::vector<Attribute>& attributes, const Markup& content);
  friend Markup element(const char* name, const std::vector<Attribute>& attributes);

  std::string source_;
};

Markup element(const char* name, const std::vector<Attribute>& attributes, const Markup& content);
// One without content: an SVG shape, or HTML's <img> and <meta>.
Markup element(const char* name, const std::vector<Attribute>& attributes);

// An address that holds the file itself.
std::string data_address(std::string_view media_type, std::string_view bytes);

}  // namespace effnet::report
