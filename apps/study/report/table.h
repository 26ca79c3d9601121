// A table of plain text, which becomes aligned lines for a terminal here and HTML in page.h.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace effnet::report {

struct Cell {
  Cell(std::string text = {}, std::string detail = {}) : text(std::move(text)), detail(std::move(detail)) {}
  Cell(const char* text) : text(text) {}

  std::string text;
  // Shown more quietly after the text: an interval or a deviation.
  std::string detail;
};

struct Row {
  std::vector<Cell> cells;
  // An average or a winner.
  bool stressed = false;
};

struct Table {
  std::string title;
  // May be empty.
  std::vector<std::string> header;
  std::vector<Row> rows;
  std::string note;
  // The first so many columns hold words and are aligned left. The others hold numbers.
  int word_columns = 1;

  void add(std::vector<Cell> cells, bool stressed = false) { rows.push_back({std::move(cells), stressed}); }
};

// For a table that would be too wide with them.
Table without_details(Table table);

// Ends in a newline.
std::string as_text(const Table& table);

// Valid UTF-8 without control characters, which could steer a terminal or make an SVG file unreadable.
std::string printable(std::string_view text);

// How many columns of a terminal the printable text takes.
int display_width(std::string_view text);

// The printable text, cut with "…" if it is wider than `width`.
std::string shorten(std::string_view text, int width);

// The printable text in lines of at most 100 columns, each with its newline. Lines after the first get `indent`.
std::string wrap(std::string_view text, std::string_view indent = {});

}  // namespace effnet::report
