// Synthetic chest phantoms, for the demo and the tests. They are drawings: no patient, and no clinical meaning.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "effnet/data/image/image.h"
#include "effnet/tensor/random.h"

namespace effnet {

enum class PhantomKind : uint8_t {
  clear,
  nodule,   // a small, dense, round spot in one lung
  opacity,  // a wide, mottled haze in one lung
};

// As shares of the picture's side, from its top left corner.
struct Lesion {
  double x = 0, y = 0, radius = 0;
};

struct Phantom {
  Image image;
  std::optional<Lesion> lesion;
};

Phantom draw_phantom(PhantomKind kind, int size, Random random);

struct PhantomOptions {
  int train_per_class = 60, test_per_class = 20;
  int size = 128;
  uint64_t seed = 0;
};

struct PhantomFile {
  std::filesystem::path path;
  std::string label;
  bool test = false;
  std::optional<Lesion> lesion;
};

// Writes folder/{train,test}/{clear,nodule,opacity}/*.png.
std::vector<PhantomFile> write_phantoms(const std::filesystem::path& folder, const PhantomOptions& options = {});

}  // namespace effnet
