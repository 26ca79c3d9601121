#include "effnet/apps/study/report/table.h"

#include <algorithm>
#include <cstdint>

#include "effnet/apps/study/metrics/json.h"

namespace effnet::report {
namespace {

constexpr int kTerminalColumns = 120;

struct Letter {
  char32_t code;
  size_t bytes;
};

// Of valid UTF-8.
Letter first_letter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = std::min<size_t>(lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4, text.size());
  char32_t code = lead & (0x7F >> bytes);
  for (size_t i = 1; i < bytes; ++i) code = code << 6 | (text[i] & 0x3F);
  return {code, bytes};
}

// wcwidth() would depend on the locale. Combining accents take no column, and East Asian letters two.
int columns_of(char32_t code) {
  if (code >= 0x300 && code < 0x370) return 0;
  return (code >= 0x2E80 && code < 0xD7A4) || (code > 0xFF00 && code <= 0xFF60) || code >= 0x1F300 ? 2 : 1;
}

std::string spaces(int count) {
  std::string text(std::max(count, 0), ' ');
  return text;
}

// Texts line up with each other, and so do the details after them.
struct ColumnWidths {
  int text = 0, detail = 0, title = 0;

  int cells() const { return text + (detail > 0 ? detail + 1 : 0); }
  int total() const { return std::max(cells(), title); }
};

int printed_width(const std::string& text) { return display_width(printable(text)); }

std::vector<ColumnWidths> widths_of(const Table& table) {
  std::vector<ColumnWidths> widths(table.header.size());
  for (size_t c = 0; c < widths.size(); ++c) widths[c].title = printed_width(table.header[c]);
  for (const Row& row : table.rows) {
    widths.resize(std::max(widths.size(), row.cells.size()));
    for (size_t c = 0; c < row.cells.size(); ++c) {
      widths[c].text = std::max(widths[c].text, printed_width(row.cells[c].text));
      widths[c].detail = std::max(widths[c].detail, printed_width(row.cells[c].detail));
    }
  }
  return widths;
}

std::string lines_of(const Table& table, const std::vector<ColumnWidths>& widths, const std::vector<size_t>& columns) {
  std::string lines;
  const auto add_line = [&](const auto& content_of) {
    std::string line;
    for (const size_t c : columns) {
      const std::string content = printable(content_of(c));
      const std::string gap = spaces(widths[c].total() - display_width(content));
      line += "  " + (static_cast<int>(c) < table.word_columns ? content + gap : gap + content);
    }
    lines += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  };
  if (!table.header.empty()) {
    add_line([&](size_t c) { return c < table.header.size() ? table.header[c] : ""; });
    add_line([&](size_t c) { return std::string(widths[c].total(), '-'); });
  }
  for (const Row& row : table.rows) {
    add_line([&](size_t c) {
      const Cell cell = c < row.cells.size() ? row.cells[c] : Cell();
      if (widths[c].detail == 0) return cell.text;
      return cell.text + ' ' + cell.detail + spaces(widths[c].detail - printed_width(cell.detail));
    });
  }
  return lines;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = metrics::valid_utf8(text);
  std::string kept;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto [code, bytes] = first_letter(rest);
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0xFFFE || code == 0xFFFF;
    kept += is_control ? " " : rest.substr(0, bytes);
    rest.remove_prefix(bytes);
  }
  return kept;
}

int display_width(std::string_view text) {
  int width = 0;
  for (; !text.empty(); text.remove_prefix(first_letter(text).bytes)) width += columns_of(first_letter(text).code);
  return width;
}

std::string shorten(std::string_view text, int width) {
  std::string whole = printable(text);
  if (display_width(whole) <= width) return whole;
  size_t end = 0;
  for (int used = 1;;) {
    const Letter next = first_letter(std::string_view(whole).substr(end));
    used += columns_of(next.code);
    if (used > width) return whole.substr(0, end) + "…";
    end += next.bytes;
  }
}

std::string wrap(std::string_view text, std::string_view indent) {
  const std::string clean = printable(text);
  std::string lines, line;
  for (size_t start = 0; start < clean.size();) {
    const size_t end = std::min(clean.find(' ', start), clean.size());
    const std::string word = clean.substr(start, end - start);
    if (start > 0 && display_width(line) + 1 + display_width(word) > 100) {
      lines += line + '\n';
      line = indent;
    } else if (start > 0) {
      line += ' ';
    }
    line += word;
    start = end + 1;
  }
  return lines + line + '\n';
}

Table without_details(Table table) {
  for (Row& row : table.rows) {
    for (Cell& cell : row.cells) cell.detail.clear();
  }
  return table;
}

std::string as_text(const Table& table) {
  const std::vector<ColumnWidths> widths = widths_of(table);
  std::string text = table.title.empty() ? "" : wrap(table.title);
  // Columns of numbers that do not fit continue below, after the same columns of words.
  std::vector<size_t> columns;
  int used = 0;
  for (size_t c = 0; c < widths.size(); ++c) {
    const auto words = static_cast<size_t>(table.word_columns);
    if (columns.size() > words && used + 2 + widths[c].total() > kTerminalColumns) {
      text += lines_of(table, widths, columns) + '\n';
      for (; columns.size() > words; columns.pop_back()) used -= 2 + widths[columns.back()].total();
    }
    columns.push_back(c);
    used += 2 + widths[c].total();
  }
  text += lines_of(table, widths, columns);
  return table.note.empty() ? text : text + "  " + wrap(table.note, "  ");
}

}  // namespace effnet::report
