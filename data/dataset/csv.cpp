#include "effnet/data/dataset/csv.h"

#include <csv.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "effnet/data/dataset/text.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/parallel.h"

namespace effnet {
namespace {

// Apostrophes that the text has already are looked past, so that adding one can always be undone.
bool looks_like_formula(std::string_view cell) {
  const size_t start = cell.find_first_not_of("' ");
  return start != std::string_view::npos && std::string_view("=+-@\t\r").find(cell[start]) != std::string_view::npos;
}

struct CsvReader {
  // Unless it is strict, libcsv lets a cell with a stray quote swallow the rows below it.
  static constexpr int kOptions = CSV_REPALL_NL | CSV_STRICT | CSV_STRICT_FINI;

  csv_parser parser{};
  std::vector<CsvRow> rows;
  CsvRow row{.number = 1};
  int last_ending = 0;

  explicit CsvReader(char delimiter) {
    csv_init(&parser, kOptions);
    csv_set_delim(&parser, delimiter);
    csv_set_blk_size(&parser, 1 << 16);  // a cell's buffer grows by this much at a time
  }
  ~CsvReader() { csv_free(&parser); }
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;

  // False at a stray quote.
  bool read(std::string_view text) {
    for (size_t done = 0;
         (done += csv_parse(&parser, text.data() + done, text.size() - done, add_cell, end_row, this)) < text.size();) {
      if (parser.quoted != 0 || csv_error(&parser) != CSV_EPARSE) return false;
      // In a cell that does not start with one, as in 2" nodule, a quote is only a character.
      csv_set_opts(&parser, CSV_REPALL_NL);
      done += csv_parse(&parser, text.data() + done, 1, add_cell, end_row, this);
      csv_set_opts(&parser, kOptions);
    }
    return true;
  }

  static void add_cell(void* bytes, size_t size, void* user) {
    std::string_view cell(static_cast<const char*>(bytes), size);
    if (cell.starts_with('\'') && looks_like_formula(cell)) cell.remove_prefix(1);
    static_cast<CsvReader*>(user)->row.cells.emplace_back(cell);
  }

  static void end_row(int ending, void* user) {
    auto& reader = *static_cast<CsvReader*>(user);
    std::vector<std::string>& cells = reader.row.cells;
    const bool ends_crlf = std::exchange(reader.last_ending, ending) == '\r' && ending == '\n' && cells.empty();
    if (ends_crlf) return;
    const int next = reader.row.number + 1;
    if (std::any_of(cells.begin(), cells.end(), [](const std::string& cell) { return !text::trim(cell).empty(); })) {
      reader.rows.push_back(std::move(reader.row));
    }
    reader.row = {.number = next};
  }
};

}  // namespace

void CsvWriter::separate() {
  if (std::exchange(row_begun_, true)) bytes_ += ',';
}

CsvWriter& CsvWriter::text(std::string_view value) {
  separate();
  const std::string cell = std::string(looks_like_formula(value) ? "'" : "").append(value);
  // Semicolons and tabs too, since some spreadsheets split at them.
  const auto is_special = [](char c) {
    return c == ',' || c == ';' || c == '\t' || c == '"' || c == '\r' || c == '\n';
  };
  if (std::none_of(cell.begin(), cell.end(), is_special) && text::trim(cell) == cell) {
    bytes_ += cell;
  } else {
    std::string quoted(csv_write(nullptr, 0, cell.data(), cell.size()), '\0');
    csv_write(quoted.data(), quoted.size(), cell.data(), cell.size());
    bytes_ += quoted;
  }
  return *this;
}

CsvWriter& CsvWriter::number(double value, int digits) {
  separate();
  if (std::isnan(value)) return *this;
  constexpr int kMostDigits = 17;  // that a double has
  std::array<char, 32> cell{};
  bytes_.append(cell.data(), std::to_chars(cell.data(), cell.data() + cell.size(), value, std::chars_format::general,
                                           std::min(digits, kMostDigits))
                                 .ptr);
  return *this;
}

CsvWriter& CsvWriter::integer(int64_t value) {
  separate();
  bytes_ += std::to_string(value);
  return *this;
}

CsvWriter& CsvWriter::end_row() {
  bytes_ += '\n';
  row_begun_ = false;
  return *this;
}

void write_csv_rows(int64_t rows, int64_t columns, const std::function<void(int64_t row, CsvWriter&)>& write_cells,
                    const TextSink& sink) {
  constexpr int64_t kCellsAPiece = 8192, kPiecesAtOnce = 64;
  const int64_t piece_rows = 1 + kCellsAPiece / std::max<int64_t>(columns, 1);
  for (int64_t first = 0; first < rows; first += kPiecesAtOnce * piece_rows) {
    std::vector<CsvWriter> pieces(std::min(kPiecesAtOnce, 1 + (rows - first - 1) / piece_rows));
    for_each_item(std::ssize(pieces), [&](int64_t piece) {
      CsvWriter csv;  // its own, since neighbours in the list would share a cache line
      const int64_t begin = first + piece * piece_rows;
      for (int64_t row = begin; row < std::min(begin + piece_rows, rows); ++row) {
        write_cells(row, csv);
        csv.end_row();
      }
      pieces[piece] = std::move(csv);
    });
    for (const CsvWriter& piece : pieces) sink(piece.str());
  }
}

CsvRows parse_csv_up_to_fault(std::string_view text, char delimiter, size_t limit) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr size_t kPiece = 4096;
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  CsvReader reader(delimiter);
  bool is_sound = true;
  for (size_t at = 0; is_sound && at < text.size() && reader.rows.size() < limit; at += kPiece)
    is_sound = reader.read(text.substr(at, kPiece));
  is_sound = reader.rows.size() >= limit ||
             (is_sound && csv_fini(&reader.parser, CsvReader::add_cell, CsvReader::end_row, &reader) == 0);
  reader.rows.resize(std::min(reader.rows.size(), limit));
  return {std::move(reader.rows), is_sound ? 0 : reader.row.number};
}

std::vector<CsvRow> parse_csv(std::string_view text, char delimiter, size_t limit) {
  CsvRows parsed = parse_csv_up_to_fault(text, delimiter, limit);
  if (parsed.faulty_row > 0) throw Error(fmt::format("row {} has a stray quote", parsed.faulty_row));
  return std::move(parsed.rows);
}

}  // namespace effnet
