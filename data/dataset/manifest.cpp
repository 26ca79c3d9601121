// Reading a manifest: a table with a row for each image.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "effnet/data/dataset/listing.h"
#include "effnet/data/dataset/names.h"
#include "effnet/data/dataset/patients.h"
#include "effnet/data/dataset/table.h"
#include "effnet/data/dataset/text.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

// A cell names its split, or says yes or no under a heading such as is_test.
std::optional<Split> split_in_cell(const std::string& heading, const std::string& cell) {
  const std::optional<Split> asked = split_mentioned(heading);
  const std::vector<std::string> words = words_of(heading);
  if (asked && words.size() == 2 && text::is_one_of(words[0], {"is", "in"})) {
    const std::string answer = name_key(cell);
    if (text::is_one_of(answer, {"true", "yes", name_key("1")})) return asked;
    if (text::is_one_of(answer, {"false", "no", name_key("0")}))
      return asked == Split::train ? Split::test : Split::train;
  }
  return words_of(cell).size() <= 3 && cell.find('/') == std::string::npos && !has_image_ending(cell)
             ? split_mentioned(cell)
             : std::nullopt;
}

class ManifestReader {
 public:
  ManifestReader(std::string_view bytes, const std::filesystem::path& source, const DatasetOptions& options)
      : table_(bytes, source, std::array{path_role(options.path_column), label_role(options.label_column)}),
        rows_(table_.rows()),
        path_(table_.column(path_role(options.path_column), true)),
        label_(table_.column(label_role(options.label_column), true)),
        patient_(table_.column(patient_role(options.patient_column))),
        split_(table_.column(split_role(options.split_column))) {
    if (rows_.empty()) throw Error(fmt::format("{} has no rows below its header", source.string()));
  }

  void read(Listing& listing) {
    if (split_ < 0) find_split_column(listing);
    for (const CsvRow& row : rows_) {
      check_cells(row);
      ListedImage image{.name = cell_of(row, path_),
                        .label = cell_of(row, label_),
                        .patient = patient_key(cell_of(row, patient_)),
                        .row = row.number};
      if (image.name.empty()) table_.fail(row.number, "has no path. Fill it in or delete the row");
      if (folded(image.label).empty()) table_.fail(row.number, "has no label. Fill it in or delete the row");
      std::replace(image.name.begin(), image.name.end(), '\\', '/');
      if (split_ >= 0) image.split = split_in(row);
      listing.images.push_back(std::move(image));
    }
  }

 private:
  const std::string& heading(int column) const { return table_.header().cells[column]; }

  // To pass over it would be to train on the test split.
  void find_split_column(Listing& listing) {
    for (int column = 0; column < std::ssize(table_.header().cells); ++column) {
      if (column == path_ || column == label_ || column == patient_ || !holds_splits(column)) continue;
      const auto agrees = [&](const CsvRow& row) {
        return split_in_cell(heading(column), cell_of(row, column)) ==
               split_in_cell(heading(split_), cell_of(row, split_));
      };
      if (split_ < 0) {
        split_ = column;
        listing.notes.push_back(fmt::format("Took the splits from the column {}", heading(column)));
      } else if (!std::all_of(rows_.begin(), rows_.end(), agrees)) {
        table_.fail(table_.header().number,
                    fmt::format("has two columns that could be the split: {} and {}. Choose one with --split-column",
                                heading(split_), heading(column)));
      }
    }
  }

  // It has few values, and they are not all "train". Either two splits are among them, or one beside a single other
  // value, such as a blank. A remark such as "PCR test" is no split.
  bool holds_splits(int column) const {
    constexpr size_t kMostValues = 12;
    std::set<std::string> values;
    for (const CsvRow& row : rows_) {
      values.insert(cell_of(row, column));
      if (values.size() > kMostValues) return false;
    }
    std::set<std::optional<Split>> splits;
    for (const std::string& value : values) splits.insert(split_in_cell(heading(column), value));
    if (splits.size() - splits.count(std::nullopt) > 1) return true;
    const bool names_one =
        std::any_of(values.begin(), values.end(), [](const std::string& value) { return split_named(value); });
    return names_one && values.size() <= 2 && splits != std::set<std::optional<Split>>{Split::train};
  }

  void check_cells(const CsvRow& row) const {
    for (size_t i = table_.header().cells.size(); i < row.cells.size(); ++i) {
      if (row.cells[i].empty()) continue;
      table_.fail(row.number,
                  "has more cells than the header. An image takes one label, and a name with a comma needs quotes");
    }
    for (const int column : {path_, label_, patient_, split_}) {
      if (cell_of(row, column).find_first_of("\r\n") == std::string::npos) continue;
      table_.fail(row.number, "has a cell that runs over several lines. Close its quotes");
    }
  }

  Split split_in(const CsvRow& row) const {
    const std::optional<Split> split = split_in_cell(heading(split_), cell_of(row, split_));
    if (split) return *split;
    table_.fail(row.number, fmt::format("has the split \"{}\" in the column {}. Write train, val or test",
                                        cell_of(row, split_), heading(split_)));
  }

  Table table_;
  std::vector<CsvRow> rows_;
  int path_, label_, patient_, split_;
};

}  // namespace

std::filesystem::path manifest_root(const std::filesystem::path& source, const DatasetOptions& options) {
  return options.image_root.empty() ? source.parent_path() : options.image_root;
}

Listing parse_manifest(std::string_view bytes, const std::filesystem::path& source, const DatasetOptions& options) {
  Listing listing{.source = source, .root = manifest_root(source, options)};
  ManifestReader(bytes, source, options).read(listing);
  return listing;
}

}  // namespace effnet
