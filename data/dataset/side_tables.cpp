// Sets often come as folders, with a table somewhere beside them. To pass over its patients would let them leak across
// splits. Such a table needs no more than a column of patients: which of its columns names the files shows in the
// cells.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "effnet/data/dataset/file_index.h"
#include "effnet/data/dataset/folder_tree.h"
#include "effnet/data/dataset/listing.h"
#include "effnet/data/dataset/names.h"
#include "effnet/data/dataset/patients.h"
#include "effnet/data/dataset/table.h"
#include "effnet/data/dataset/text.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"

namespace effnet {
namespace {

namespace fs = std::filesystem;

// The row that fits an image best, and another that fits as well and has another patient.
struct RowOfImage {
  int parts = 0;
  PatientKey patient = 0;
  int row = 0, rival = 0;
};

class SideTables {
 public:
  SideTables(Dataset& set, const DatasetOptions& options) : set_(set), role_(patient_role(options.patient_column)) {}

  // A table outside the set may be about anything, so it must name the files more exactly, and may name none.
  void read(const fs::path& file, bool is_inside) {
    if (std::none_of(set_.samples.begin(), set_.samples.end(), [](const Sample& sample) { return sample.patient < 0; }))
      return;
    if (!text::is_one_of(text::lower_case(file.extension().string()), {".csv", ".tsv"})) {
      if (is_inside)
        set_.notes.push_back(fmt::format(
            "{} may name patients, and effnet reads no spreadsheets. Save it as \"CSV UTF-8\"", file.string()));
      return;
    }
    if (!is_inside && access(file.c_str(), R_OK) != 0) return;  // someone else's
    const std::string bytes = read_file(file);
    if (!is_inside && !mentions_a_file(bytes)) return;
    const Table table(bytes, file, std::array{role_});
    if (!table.has_column(role_)) return;
    const std::vector<RowOfImage> rows = rows_of_images(table, is_inside);
    std::vector<PatientKey> patients;
    for (int i = 0; i < set_.size(); ++i) {
      patients.push_back(rows[i].patient);
      if (rows[i].rival == 0 || set_.samples[i].patient >= 0) continue;
      table.fail(rows[i].rival,
                 fmt::format("and row {} both fit {}, with different patients. Give each file's whole path",
                             rows[i].row, set_.samples[i].name));
    }
    if (const int added = add_patients(set_, patients, file.filename().string()); added > 0) {
      set_.notes.push_back(
          fmt::format("Took the patients of {} from {}", text::counted(added, "image"), file.filename().string()));
    } else if (is_inside && fitted(rows) == 0) {
      set_.table_problem = fmt::format(
          "{} has patients, but no column of it names the images, such as {}. Add their paths to it, "
          "pass --patient-pattern, or move the table away",
          file.string(), set_.samples.front().name);
    }
  }

 private:
  static int fitted(const std::vector<RowOfImage>& rows) {
    return std::count_if(rows.begin(), rows.end(), [](const RowOfImage& row) { return row.parts > 0; });
  }

  // In any encoding that keeps ASCII's bytes, judged by a few files.
  bool mentions_a_file(std::string bytes) const {
    constexpr int kFilesTried = 20;
    std::erase(bytes, '\0');
    for (int i = 0; i < set_.size(); i += 1 + set_.size() / kFilesTried) {
      if (bytes.find(fs::path(set_.samples[i].name).stem().string()) != std::string::npos) return true;
    }
    return false;
  }

  const FileIndex& index() {
    if (index_) return *index_;
    std::vector<std::string> paths;
    const fs::path root = fs::absolute(set_.root / ".");
    for (const Sample& sample : set_.samples) paths.push_back(root / sample.name);
    return index_.emplace(paths);
  }

  // By the column that fits the most images.
  std::vector<RowOfImage> rows_of_images(const Table& table, bool is_inside) {
    const std::vector<CsvRow> rows = table.rows();
    const int patients = table.column(role_);
    std::vector<RowOfImage> best(set_.size());
    for (int column = 0; column < std::ssize(table.header().cells); ++column) {
      if (!may_name_files(table, rows, column, is_inside)) continue;
      std::vector<RowOfImage> fitting(set_.size());
      for (const CsvRow& row : rows) {
        const FileIndex::Found found = index().find(cell_of(row, column), row.cells);
        if (!is_inside && !found.is_whole) continue;
        offer(found.files, {found.parts, patient_key(cell_of(row, patients)), row.number}, fitting);
      }
      if (fitted(fitting) > fitted(best)) best = std::move(fitting);
    }
    if (fitted(best) > 0) return best;
    // A table of the patients alone still tells which folders are patients'.
    for (const CsvRow& row : rows) {
      const PatientKey patient = patient_key(cell_of(row, patients));
      if (is_inside && patient != 0)
        offer(index().find_in_folder(cell_of(row, patients)), {1, patient, row.number}, best);
    }
    return best;
  }

  // Files may be named 1.png, 2.png and so on, and an age or a count must not be taken for one of them.
  static bool may_name_files(const Table& table, const std::vector<CsvRow>& rows, int column, bool is_inside) {
    const auto is_more_than_a_number = [&](const CsvRow& row) {
      return cell_of(row, column).find_first_not_of("0123456789.") != std::string::npos &&
             !is_missing(cell_of(row, column));
    };
    const std::string heading = folded(table.header().cells[column]);
    const auto says = [&](const char* word) { return heading.find(word) != std::string::npos; };
    return std::any_of(rows.begin(), rows.end(), is_more_than_a_number) ||
           (is_inside && (says("file") || says("image") || says("img") || says("name") ||
                          text::is_one_of(heading, {"id", "id_code"})));
  }

  static void offer(const std::vector<int>& images, const RowOfImage& row, std::vector<RowOfImage>& rows) {
    for (const int image : images) {
      RowOfImage& held = rows[image];
      if (row.parts > held.parts || (row.parts == held.parts && held.patient == 0)) held = row;
      if (row.parts == held.parts && row.patient != 0 && row.patient != held.patient) held.rival = row.row;
    }
  }

  Dataset& set_;
  ColumnRole role_;
  std::optional<FileIndex> index_;
};

}  // namespace

void adopt_patients(Dataset& set, std::span<const fs::path> tables_inside, const DatasetOptions& options) {
  SideTables tables(set, options);
  for (const fs::path& file : tables_inside) tables.read(file, true);
  // DATA may be one folder of a set, such as its images or its test split, or one of its tables.
  std::error_code ignored;  // a pipe has no folder
  const fs::path source = fs::weakly_canonical(fs::absolute(set.source), ignored);
  if (source.empty()) return;
  const fs::path above = (source.has_filename() ? source : source.parent_path()).parent_path();
  for (const fs::path& folder : {above, above.parent_path()}) {
    for (const fs::path& file : tables_in(folder)) {
      if (file != source) tables.read(file, false);
    }
    if (!fs::is_directory(source)) break;
  }
}

}  // namespace effnet
