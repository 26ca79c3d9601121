// A name alone does not make a mask: "with_mask" and "ski_mask" are classes of photographs. So something else has to
// confirm it: the picture that it belongs to, or pixels of only two shades.
#include "effnet/data/dataset/masks.h"

#include <algorithm>
#include <array>
#include <set>

#include "effnet/data/dataset/names.h"
#include "effnet/data/dataset/text.h"
#include "effnet/data/image/image.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

using Words = std::vector<std::string>;

bool is_mask_word(const std::string& word) {
  return word.ends_with("mask") || word.ends_with("masks") ||
         text::is_one_of(word, {"seg", "segs", "segmentation", "segmentations", "gt", "groundtruth", "truth", "label",
                                "labels", "annotation", "annotations"});
}

bool has_word(const Words& words, std::initializer_list<std::string_view> wanted) {
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return text::is_one_of(word, wanted); });
}

bool has_two_shades(const std::filesystem::path& file) {
  std::array<size_t, 16> counts{};
  try {
    const Image image = read_image(file);
    for (const uint8_t value : image.pixels) ++counts[value / 16];
    std::sort(counts.rbegin(), counts.rend());
    return counts[0] + counts[1] >= image.pixels.size() * 9 / 10;
  } catch (const Error&) {
    return false;  // decoding the set reports it
  }
}

// "7_mask.png", "7_mask_2.png" or "mask_7.png" beside "7.png".
int remove_mask_files(FolderTree& tree, const std::filesystem::path& path) {
  const auto words_in = [](const std::string& file) {
    Words words = words_of(has_image_ending(file) ? file.substr(0, file.rfind('.')) : file);
    std::erase_if(words, [](const std::string& word) { return text::is_one_of(word, {"image", "img"}); });
    return words;
  };
  std::set<Words> pictures;
  std::vector<std::string> suspects;
  for (const std::string& file : tree.images) {
    Words words = words_in(file);
    if (std::any_of(words.begin(), words.end(), is_mask_word)) {
      suspects.push_back(file);
    } else {
      pictures.insert(std::move(words));
    }
  }
  if (pictures.empty()) return 0;
  std::erase_if(suspects, [&](const std::string& file) {
    const Words words = words_in(file);
    const auto mark = std::find_if(words.begin(), words.end(), is_mask_word);
    const bool has_picture =
        pictures.contains(mark == words.begin() ? Words(mark + 1, words.end()) : Words(words.begin(), mark));
    return !has_picture && !has_two_shades(path / file);
  });
  return std::erase_if(
      tree.images, [&](const std::string& file) { return std::binary_search(suspects.begin(), suspects.end(), file); });
}

bool is_mask_folder(const FolderTree& folder, const FolderTree& parent, const std::filesystem::path& path) {
  const Words words = words_of(folder.name);
  if (std::none_of(words.begin(), words.end(), is_mask_word)) return false;
  bool beside_pictures = !parent.images.empty(), beside_negation = false;
  for (const FolderTree& sibling : parent.folders) {
    const Words others = words_of(sibling.name);
    beside_pictures |= &sibling != &folder && has_word(others, {"images", "image", "imgs", "img"});
    beside_negation |= has_word(others, {"with", "without", "nomask"}) ||
                       (has_word(others, {"no", "non"}) && has_word(others, {"mask", "masks"}));
  }
  const bool is_plural = text::is_one_of(words.back(), {"masks", "segmentations"});
  if (!beside_negation && (is_plural || (beside_pictures && words.back() == "mask"))) return true;
  const FolderTree* first = &folder;
  std::filesystem::path file = path / folder.name;
  for (; first->images.empty(); first = &first->folders.front()) file /= first->folders.front().name;
  return has_two_shades(file / first->images.front());
}

}  // namespace

int remove_masks(FolderTree& tree, const std::filesystem::path& path) {
  int count = remove_mask_files(tree, path);
  std::set<std::string> masks;
  for (const FolderTree& folder : tree.folders) {
    if (is_mask_folder(folder, tree, path)) masks.insert(folder.name);
  }
  for (FolderTree& folder : tree.folders)
    count += masks.contains(folder.name) ? folder.paths("").size() : remove_masks(folder, path / folder.name);
  std::erase_if(tree.folders, [&](const FolderTree& folder) { return masks.contains(folder.name); });
  return count;
}

}  // namespace effnet
