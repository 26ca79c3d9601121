#include "effnet/data/dataset/file_index.h"

#include <algorithm>

#include "effnet/data/dataset/names.h"
#include "effnet/data/image/image.h"

namespace effnet {
namespace {

std::string plain_path(std::string_view path) {
  std::string plain = folded(path);
  std::replace(plain.begin(), plain.end(), '\\', '/');
  return std::filesystem::path(plain).lexically_normal().relative_path();
}

// "a/b/007.png" has "7", "b/7" and "a/b/7", since a spreadsheet drops the zeros of a bare 007.
std::vector<std::string> ends_of(std::filesystem::path path) {
  while (has_image_ending(path)) path.replace_extension();  // also 7.dcm.png
  std::string stem = path.filename();
  if (stem.find_first_not_of("0123456789") == std::string::npos) stem = name_key(stem);
  std::vector<std::string> ends{stem};
  for (path = path.parent_path(); path.has_filename() && path.filename() != ".."; path = path.parent_path())
    ends.push_back(path.filename().string() + "/" + ends.back());
  return ends;
}

template <class Score>
void keep_best(std::vector<int>& files, const Score& score_of) {
  int best = 0;
  for (const int file : files) best = std::max<int>(best, score_of(file));
  std::erase_if(files, [&](int file) { return static_cast<int>(score_of(file)) < best; });
}

}  // namespace

FileIndex::FileIndex(std::span<const std::string> paths) {
  for (int file = 0; file < std::ssize(paths); ++file) {
    const std::filesystem::path path = plain_path(paths[file]);
    paths_.push_back("/" + path.string());
    for (const std::string& end : ends_of(path)) by_end_[end].push_back(file);
    for (const std::filesystem::path& folder : path.parent_path())
      by_folder_[name_key(folder.string())].push_back(file);
  }
}

FileIndex::Found FileIndex::find(std::string_view name, std::span<const std::string> hints) const {
  const std::filesystem::path path = plain_path(name);
  const std::vector<std::string> ends = ends_of(path);
  for (int parts = ends.size(); parts > 0; --parts) {
    const auto entry = by_end_.find(ends[parts - 1]);
    if (entry == by_end_.end()) continue;
    Found found{entry->second, parts, parts == std::ssize(ends)};
    if (found.files.size() == 1) return found;
    const std::string file_name = "/" + path.filename().string();
    keep_best(found.files, [&](int file) { return paths_[file].ends_with(file_name); });
    std::vector<std::string> folders;
    for (const std::string& hint : hints) folders.push_back("/" + folded(hint) + "/");
    keep_best(found.files, [&](int file) {
      return std::count_if(folders.begin(), folders.end(),
                           [&](const std::string& folder) { return paths_[file].find(folder) != std::string::npos; });
    });
    return found;
  }
  return {};
}

std::vector<int> FileIndex::find_in_folder(std::string_view name) const {
  const auto entry = by_folder_.find(name_key(name));
  return entry == by_folder_.end() ? std::vector<int>() : entry->second;
}

}  // namespace effnet
