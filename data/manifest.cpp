// Reading a manifest as spreadsheets save it: with any of three delimiters, titles above the header, and its columns in
// any order and letter case.
#include <fmt/core.h>

#include <algorithm>

#include "effnet/data/csv.h"
#include "effnet/data/listing.h"
#include "effnet/data/names.h"
#include "effnet/data/patients.h"
#include "effnet/data/text.h"
#include "effnet/kernels/error.h"

namespace effnet {
namespace {

constexpr size_t kRowsBeforeHeader = 30;

// "Patient ID", "patient_id" and "patientId" are one name.
std::string column_key(std::string_view name) {
  std::string key = text::lower_case(name);
  for (size_t at = 0; (at = key.find("\xc2\xa0")) != std::string::npos;) key.erase(at, 2);  // no-break spaces
  std::erase_if(key, [](char c) { return std::string_view(" _-\t\r\n").find(c) != std::string_view::npos; });
  return key;
}

struct ColumnRole {
  std::string name;                   // "path", as in --path-column
  std::string chosen;                 // by that option
  std::vector<std::string> synonyms;  // which count if no column has the name itself

  std::vector<int> places_in(const CsvRow& header) const {
    std::vector<int> named, synonymous;
    const std::string wanted = column_key(chosen.empty() ? name : chosen);
    for (int i = 0; i < std::ssize(header.cells); ++i) {
      const std::string key = column_key(header.cells[i]);
      if (key == wanted) named.push_back(i);
      if (chosen.empty() && std::find(synonyms.begin(), synonyms.end(), key) != synonyms.end()) synonymous.push_back(i);
    }
    return named.empty() ? synonymous : named;
  }
};

class ManifestReader {
 public:
  ManifestReader(const std::filesystem::path& source, const DatasetOptions& options)
      : source_(source),
        path_{"path", options.path_column, {"file", "filename", "filepath", "image", "imagepath"}},
        label_{"label", options.label_column, {"labels", "class", "classname"}},
        patient_{"patient", options.patient_column, {"patientid", "subject", "subjectid"}},
        split_{"split", options.split_column, {"subset", "partition"}} {}

  std::vector<ListedImage> read(std::string_view bytes) {
    if (bytes.find('\0') != std::string_view::npos) {
      throw Error(fmt::format(
          "{} is neither a folder nor UTF-8 text. Save a spreadsheet or a UTF-16 file as \"CSV UTF-8\"", source_));
    }
    const char delimiter = find_header(bytes);
    const int path = column(path_, true), label = column(label_, true);
    const int patient = column(patient_, false), split = column(split_, false);
    std::vector<ListedImage> images;
    for (const CsvRow& row : parse_csv(bytes, delimiter)) {
      if (row.number <= header_.number || row.cells == header_.cells) continue;  // joined files repeat their header
      check_width(row);
      for (const int place : {path, label, patient, split}) {
        if (cell(row, place).find_first_of("\r\n") == std::string::npos) continue;
        fail(row, "has a cell that runs over several lines. Close its quotes");
      }
      ListedImage image{.name = cell(row, path),
                        .label = cell(row, label),
                        .patient = patient_key(cell(row, patient)),
                        .row = row.number};
      if (image.name.empty()) fail(row, "has no path. Fill it in or delete the row");
      if (text::trim(image.label).empty()) fail(row, "has no label. Fill it in or delete the row");
      std::replace(image.name.begin(), image.name.end(), '\\', '/');
      if (split >= 0) image.split = split_in(row, split);
      images.push_back(std::move(image));
    }
    if (images.empty()) throw Error(fmt::format("{} has no rows below its header", source_));
    return images;
  }

 private:
  [[noreturn]] void fail(const CsvRow& row, std::string_view problem) const {
    throw Error(fmt::format("row {} of {} {}", row.number, source_, problem));
  }

  // The header is the first row that names most of the columns, under whichever delimiter makes it so. If none does,
  // the widest is taken, for the error to quote.
  char find_header(std::string_view bytes) {
    char best_delimiter = ',';
    std::pair<int, size_t> best;
    for (const char delimiter : {',', ';', '\t'}) {
      for (const CsvRow& row : parse_csv(bytes, delimiter, kRowsBeforeHeader)) {
        const int found = !path_.places_in(row).empty() + !label_.places_in(row).empty();
        const std::pair<int, size_t> score(found, found == 2 ? 0 : row.cells.size());
        if (score <= best) continue;
        best = score;
        best_delimiter = delimiter;
        header_ = row;
      }
    }
    if (header_.cells.empty()) throw Error(fmt::format("{} is empty", source_));
    return best_delimiter;
  }

  // -1 for an optional column that is not there.
  int column(const ColumnRole& role, bool required) const {
    const std::vector<int> places = role.places_in(header_);
    if (places.size() > 1) {
      fail(header_, fmt::format("has two columns that could be the {0}: {1} and {2}. Rename one or pass --{0}-column",
                                role.name, header_.cells[places[0]], header_.cells[places[1]]));
    }
    if (!places.empty()) return places.front();
    if (!required && role.chosen.empty()) return -1;
    throw Error(fmt::format(
        "{} has no column named {} (row {} has: {}). Name the columns in the first row, or pass --{}-column", source_,
        role.chosen.empty() ? role.name : role.chosen, header_.number, text::listed(header_.cells), role.name));
  }

  static std::string cell(const CsvRow& row, int place) {
    return place >= 0 && place < std::ssize(row.cells) ? row.cells[place] : "";
  }

  void check_width(const CsvRow& row) const {
    for (size_t i = header_.cells.size(); i < row.cells.size(); ++i) {
      if (row.cells[i].empty()) continue;
      fail(row, "has more cells than the header. An image takes one label, and a name with a comma needs quotes");
    }
  }

  Split split_in(const CsvRow& row, int place) const {
    const auto split = split_named(cell(row, place));
    if (!split) fail(row, fmt::format("has the split \"{}\". Write train, val or test", cell(row, place)));
    return *split;
  }

  std::string source_;
  ColumnRole path_, label_, patient_, split_;
  CsvRow header_;
};

}  // namespace

std::filesystem::path manifest_root(const std::filesystem::path& source, const DatasetOptions& options) {
  return options.image_root.empty() ? source.parent_path() : options.image_root;
}

Listing parse_manifest(std::string_view bytes, const std::filesystem::path& source, const DatasetOptions& options) {
  return {
      .source = source, .root = manifest_root(source, options), .images = ManifestReader(source, options).read(bytes)};
}

}  // namespace effnet
