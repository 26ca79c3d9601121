#include "effnet/apps/study/report/markup.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "effnet/apps/study/report/table.h"

namespace effnet::report {
namespace {

std::string open_tag(const char* name, const std::vector<Attribute>& attributes) {
  std::string tag = std::string("<") + name;
  for (const Attribute& attribute : attributes) {
    tag += fmt::format(" {}=\"{}\"", attribute.name, Markup(attribute.value).str());
  }
  return tag;
}

}  // namespace

Attribute::Attribute(const char* name, double number)
    : name(name), value(fmt::format("{}", std::round(number * 100) / 100)) {}

Markup::Markup(const std::string& text) {
  for (const char letter : printable(text)) {
    switch (letter) {
      case '&': source_ += "&amp;"; break;
      case '<': source_ += "&lt;"; break;
      case '>': source_ += "&gt;"; break;
      case '"': source_ += "&quot;"; break;
      default: source_ += letter;
    }
  }
}

Markup Markup::verbatim(const char* source) {
  Markup markup;
  markup.source_ = source;
  return markup;
}

Markup& Markup::operator+=(const Markup& more) {
  source_ += more.source_;
  return *this;
}

Markup element(const char* name, const std::vector<Attribute>& attributes, const Markup& content) {
  Markup markup;
  markup.source_ = open_tag(name, attributes) + ">" + content.source_ + "</" + name + ">";
  return markup;
}

Markup element(const char* name, const std::vector<Attribute>& attributes) {
  Markup markup;
  markup.source_ = open_tag(name, attributes) + "/>";
  return markup;
}

// Base 64: three bytes become four letters of six bits.
std::string data_address(std::string_view media_type, std::string_view bytes) {
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string address = fmt::format("data:{};base64,", media_type);
  for (size_t start = 0; start < bytes.size(); start += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - start);
    uint32_t bits = 0;
    for (size_t i = 0; i < count; ++i) bits |= uint32_t{static_cast<uint8_t>(bytes[start + i])} << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) address += i <= count ? kLetters[bits >> (18 - 6 * i) & 63] : '=';
  }
  return address;
}

}  // namespace effnet::report
