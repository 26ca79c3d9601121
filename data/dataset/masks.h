// Sets for segmentation keep a mask for each picture: in a folder beside it, or in a file named after it.
#pragma once

#include "effnet/data/dataset/folder_tree.h"

namespace effnet {

// Takes the masks out of a tree that lies at `path`, and returns how many there were.
int remove_masks(FolderTree& tree, const std::filesystem::path& path);

}  // namespace effnet
