// Decoding is slower than a training step on a GPU, so each picture is decoded and resized once, in parallel, and kept
// as 8-bit pixels: on the GPU if they fit, else in memory, else on disk.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "effnet/data/dataset/dataset.h"
#include "effnet/models/preprocessing.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tensor/tensor.h"

namespace effnet {

// Of a resized picture, over all channels.
struct Levels {
  uint8_t min = 0, max = 0, mean = 0;
};

Levels levels_of(const Image& image);

enum class CachePlace : uint8_t { automatic, device, memory, disk };

std::string_view to_string(CachePlace place);

class SharedDecoding;

struct CacheOptions {
  Device device = Device::cpu();
  // By default the pixels take at most a quarter of a GPU's free memory, or half of the host's.
  CachePlace place = CachePlace::automatic;
  // Otherwise one Error names all files that cannot be read.
  bool skip_unreadable = false;
  Progress progress;
  std::shared_ptr<const SharedDecoding> shared;  // if several processes make the same cache at once
};

class PixelStore;

class ImageCache {
 public:
  // Decodes the set and completes it (see Dataset). Picture i is that of set.samples[i] as they are afterwards.
  // A set may be cached again, at another size.
  ImageCache(Dataset& set, const Preprocessing& preprocessing, const CacheOptions& options = {});
  ImageCache(ImageCache&&) noexcept;
  ImageCache& operator=(ImageCache&&) noexcept;
  ~ImageCache();

  int count() const { return static_cast<int>(levels_.size()); }
  int size() const { return size_; }          // of a side
  int channels() const { return channels_; }  // 1 if every picture is grey
  CachePlace place() const { return place_; }
  Device device() const { return device_; }

  Levels levels(int index) const { return levels_[index]; }
  Image image(int index) const;  // with its own number of channels
  // Writes size() x size() x channels() bytes for each.
  void copy_pixels(std::span<const int> indices, uint8_t* to) const;
  // u8 [count][size][size][channels] if place() is the device, and otherwise false.
  const Tensor& device_pixels() const { return device_pixels_; }

 private:
  void move_to_device();

  int size_, channels_ = 1;
  CachePlace place_;
  Device device_;
  std::vector<Levels> levels_;
  std::vector<int64_t> slots_;  // in the store
  std::unique_ptr<PixelStore> store_;
  Tensor device_pixels_;
};

// Completes the set without keeping any pixels, as for an audit. Files that cannot be read move to set.unreadable.
void examine(Dataset& set, const Progress& progress = {});

struct InputImage {
  Image image;        // as fit_to_input() gives it
  std::string error;  // or why the file cannot be read, with its name
};

// Decodes one batch in parallel, for prediction over any number of files in bounded memory.
std::vector<InputImage> read_inputs(std::span<const std::string> paths, const Preprocessing& preprocessing);

}  // namespace effnet
