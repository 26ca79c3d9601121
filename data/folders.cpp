// Finding pictures, classes and splits in folders.
#include <fmt/core.h>

#include <algorithm>
#include <queue>
#include <set>

#include "effnet/data/listing.h"
#include "effnet/data/names.h"
#include "effnet/data/text.h"
#include "effnet/kernels/error.h"

namespace effnet {
namespace {

namespace fs = std::filesystem;

// What operating systems and tools leave behind.
bool is_litter(const std::string& name) {
  return name.starts_with('.') ||
         text::is_one_of(text::lower_case(name), {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found",
                                                  "system volume information", "thumbs.db", "desktop.ini", "dicomdir"});
}

// What is plainly not meant as a picture, so that nobody needs to hear of it.
bool is_document(const fs::path& name) {
  return text::is_one_of(text::lower_case(name.extension().string()),
                         {".csv", ".tsv", ".txt", ".md", ".json", ".xlsx"}) ||
         text::is_one_of(text::lower_case(name.string()), {"readme", "license"});
}

bool names_masks(const std::string& name) {
  const std::string lower = text::lower_case(name);
  return text::is_one_of(lower.substr(lower.find_last_of(" _-") + 1), {"mask", "masks", "segmentations"});
}

bool names_images(const std::string& name) {
  return text::is_one_of(text::lower_case(name), {"images", "image", "imgs", "img"});
}

// A folder with the pictures in and below it, each list in order of name.
struct FolderTree {
  std::string name;
  std::vector<std::string> images;
  std::vector<FolderTree> folders;  // only those that lead to a picture

  template <class Predicate>
  bool has_folder(const Predicate& matches) const {
    return std::any_of(folders.begin(), folders.end(), [&](const FolderTree& folder) { return matches(folder.name); });
  }
};

// Reads a tree. Each folder is entered once: links wait until all real folders are done, so that a link never takes a
// folder's pictures away from the place where they really lie.
class FolderReader {
 public:
  FolderTree read(const fs::path& root) {
    FolderTree tree;
    enter(root, tree);
    for (; !links_.empty(); links_.pop()) {
      const auto [path, node] = links_.front();
      const fs::path target = fs::canonical(path), parent = fs::canonical(path.parent_path());
      const bool leads_up =
          std::mismatch(target.begin(), target.end(), parent.begin(), parent.end()).first == target.end();
      if (!leads_up) enter(path, *node);
    }
    prune(tree);
    return tree;
  }

  int other_files() const { return other_files_; }

 private:
  void enter(const fs::path& path, FolderTree& tree) {
    std::error_code problem;
    const fs::directory_iterator entries(path, problem);
    if (problem) throw Error(fmt::format("cannot read the folder {}: {}", path.string(), problem.message()));
    if (!entered_.insert(fs::canonical(path)).second) return;
    for (const fs::directory_entry& entry : entries) {
      std::string name = entry.path().filename();
      if (is_litter(name)) continue;
      if (entry.is_directory(problem)) {
        tree.folders.push_back({std::move(name)});
      } else if (!entry.is_other(problem) && looks_like_image(entry.path())) {
        tree.images.push_back(std::move(name));
      } else if (!is_document(name)) {
        ++other_files_;
      }
    }
    std::sort(tree.images.begin(), tree.images.end());
    std::sort(tree.folders.begin(), tree.folders.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
    for (FolderTree& folder : tree.folders) {
      if (fs::is_symlink(path / folder.name)) {
        links_.emplace(path / folder.name, &folder);
      } else {
        enter(path / folder.name, folder);
      }
    }
  }

  static void prune(FolderTree& tree) {
    for (FolderTree& folder : tree.folders) prune(folder);
    std::erase_if(tree.folders,
                  [](const FolderTree& folder) { return folder.images.empty() && folder.folders.empty(); });
  }

  std::set<fs::path> entered_;
  std::queue<std::pair<fs::path, FolderTree*>> links_;
  int other_files_ = 0;
};

// Appends the paths of a tree's pictures, and returns how many folders of masks it left out. Outside a class, a folder
// named "mask" may itself be a class, so there only an "images" beside it gives it away.
int collect_images(const FolderTree& tree, const fs::path& path, bool in_class, std::vector<std::string>& paths) {
  for (const std::string& image : tree.images) paths.push_back(path / image);
  const bool skips_masks = tree.has_folder(names_images) || (in_class && !tree.images.empty());
  int skipped = 0;
  for (const FolderTree& folder : tree.folders) {
    skipped +=
        skips_masks && names_masks(folder.name) ? 1 : collect_images(folder, path / folder.name, in_class, paths);
  }
  return skipped;
}

bool names_split(const std::string& name) { return split_named(name).has_value(); }

// Interprets a tree as splits and classes.
class LayoutReader {
 public:
  explicit LayoutReader(const fs::path& root) : listing_{.source = root, .root = root} {}

  Listing read(const FolderTree& tree, int other_files) {
    read_top(tree, "");
    if (masks_ > 0) note(fmt::format("Left out {} of masks", text::counted(masks_, "folder")));
    if (unlabelled_ > 0)
      note(fmt::format("Left out {} lying outside any class folder", text::counted(unlabelled_, "image")));
    if (other_files > 0) note(fmt::format("Ignored {} other than images", text::counted(other_files, "file")));
    if (listing_.images.empty()) {
      throw Error(
          fmt::format("{} has {}. Put each class's images in a folder of its own, or pass a CSV file with the columns "
                      "path and label",
                      listing_.root.string(), unlabelled_ > 0 ? "images but no class folders" : "no images"));
    }
    return std::move(listing_);
  }

 private:
  void note(std::string sentence) { listing_.notes.push_back(std::move(sentence)); }

  // As unpacking an archive leaves it: one folder around the whole set.
  static bool is_wrapper(const FolderTree& tree) {
    if (tree.folders.size() != 1) return false;
    const FolderTree& only = tree.folders.front();
    return !names_split(only.name) && only.images.empty() && !only.has_folder(names_images) &&
           (only.folders.size() > 1 || is_wrapper(only));
  }

  // A folder "train" that holds its pictures itself, beside other classes, is the vehicle.
  static bool has_splits(const FolderTree& tree) {
    return std::any_of(tree.folders.begin(), tree.folders.end(), [&](const FolderTree& folder) {
      const bool is_class =
          text::lower_case(folder.name) == "train" && folder.folders.empty() && tree.folders.size() > 1;
      return names_split(folder.name) && !is_class;
    });
  }

  void read_top(const FolderTree& tree, const fs::path& path) {
    const bool wrapped = is_wrapper(tree);
    if (!wrapped && !has_splits(tree)) return read_classes(tree, path, Split::unassigned);
    unlabelled_ += tree.images.size();
    if (wrapped) return read_top(tree.folders.front(), path / tree.folders.front().name);
    const bool has_training =
        tree.has_folder([](const std::string& name) { return split_named(name) == Split::train; });
    for (const FolderTree& folder : tree.folders) {
      if (const auto split = split_named(folder.name)) {
        read_classes(folder, path / folder.name, *split);
      } else if (has_training) {
        note(fmt::format("Left out the folder {}, which is not train, val or test", folder.name));
      } else {
        throw Error(
            fmt::format("{} has folders named like splits beside others, such as {}. Move the classes to train on into "
                        "a folder named train",
                        (listing_.root / path).string(), folder.name));
      }
    }
  }

  void read_classes(const FolderTree& tree, const fs::path& path, Split split) {
    if (tree.has_folder(names_images) && tree.has_folder(names_masks)) {
      throw Error(fmt::format(
          "{} holds images and their masks, not classes. Pass the folder that holds the class folders, or a CSV file",
          (listing_.root / path).string()));
    }
    unlabelled_ += tree.images.size();
    for (const FolderTree& folder : tree.folders) {
      const size_t class_path_size = (path / folder.name / "").string().size();
      std::vector<std::string> names;
      masks_ += collect_images(folder, path / folder.name, true, names);
      for (std::string& name : names) {
        // Some sets put the splits inside the classes: Covid/train/a.png.
        const auto inner = split_named(name.substr(class_path_size, name.find('/', class_path_size) - class_path_size));
        listing_.images.push_back({.name = std::move(name),
                                   .label = folder.name,
                                   .split = split == Split::unassigned ? inner.value_or(split) : split});
      }
    }
  }

  Listing listing_;
  int masks_ = 0, unlabelled_ = 0;
};

}  // namespace

Listing list_folders(const fs::path& folder) {
  FolderReader reader;
  const FolderTree tree = reader.read(folder);
  return LayoutReader(folder).read(tree, reader.other_files());
}

std::vector<std::string> list_images(std::span<const fs::path> files_and_folders) {
  std::vector<std::string> paths;
  for (const fs::path& path : files_and_folders) {
    const size_t before = paths.size();
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      collect_images(FolderReader().read(path), path, false, paths);
    } else {
      paths.push_back(path);
    }
    if (paths.size() == before) throw Error(fmt::format("{} has no images", path.string()));
  }
  return paths;
}

}  // namespace effnet
