// Tables as CSV, through libcsv.
#pragma once

#include <cstdint>
#include <functional>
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

// Takes a long text piece by piece.
using TextSink = std::function<void(std::string_view)>;

// A table of any length in bounded memory. `write_cells` is called for each row, on all cores, and need not end it.
void write_csv_rows(int64_t rows, int64_t columns, const std::function<void(int64_t row, CsvWriter&)>& write_cells,
                    const TextSink& sink);

struct CsvRow {
  int number = 0;  // from 1, as a spreadsheet counts
  std::vector<std::string> cells;
};

// The first `limit` rows that are not blank, without a byte order mark and without CsvWriter's apostrophes.
std::vector<CsvRow> parse_csv(std::string_view text, char delimiter = ',', size_t limit = SIZE_MAX);

// A quoted cell that is never closed, or that goes on after its closing quote, is an Error for parse_csv(). This stops
// there instead.
struct CsvRows {
  std::vector<CsvRow> rows;
  int faulty_row = 0;  // 0 for none
};
CsvRows parse_csv_up_to_fault(std::string_view text, char delimiter, size_t limit = SIZE_MAX);

}  // namespace effnet
