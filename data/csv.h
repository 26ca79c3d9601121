// Tables as CSV, through libcsv.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace effnet {

// Spreadsheets run a cell that starts with = + - or @ as a formula, so text() puts an apostrophe before such a one.
//
//   csv.text("path").text("p").end_row();
//   csv.text(name).number(0.25).end_row();
class CsvWriter {
 public:
  CsvWriter& text(std::string_view value);
  CsvWriter& number(double value, int digits = 6);  // significant ones; NaN gives an empty cell
  CsvWriter& integer(int64_t value);
  CsvWriter& end_row();

  const std::string& str() const { return bytes_; }

 private:
  void separate();

  std::string bytes_;
  bool row_begun_ = false;
};

struct CsvRow {
  int number = 0;  // from 1, as a spreadsheet counts
  std::vector<std::string> cells;
};

// The first `limit` rows that are not blank, without a byte order mark and without CsvWriter's apostrophes.
std::vector<CsvRow> parse_csv(std::string_view text, char delimiter = ',', size_t limit = SIZE_MAX);

}  // namespace effnet
