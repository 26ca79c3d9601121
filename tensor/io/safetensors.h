// The safetensors file format, which holds named tensors and nothing that could run as code:
//
//   8 bytes   the header's length, little-endian
//   header    JSON: {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {...}}
//   data      the tensors' values, row-major and little-endian, without gaps
//
// The header is within the limits of json.h.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "effnet/tensor/tensor.h"

namespace effnet {

using Metadata = std::map<std::string, std::string>;

// Opening checks the whole header against the file's length, so a tensor never takes much more memory than it takes
// room in the file. Errors name the file and the tensor.
class SafetensorsFile {
 public:
  struct Entry {
    std::string type;  // as the file spells it
    Shape shape;
    int64_t begin = 0, end = 0;  // in the data
  };

  explicit SafetensorsFile(std::filesystem::path path);

  // Hides the tensors and metadata whose names do not start with `prefix`, and takes it off the names of the others.
  void narrow_to(const std::string& prefix);

  const std::filesystem::path& path() const { return path_; }
  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  // On the CPU. F16, BF16, F32 and F64 become f32; I32 and I64 become i32; U8 stays.
  Tensor read(const std::string& name);
  std::map<std::string, Tensor> read_all();

 private:
  std::string read_header(int64_t file_size);
  void check_layout(int64_t data_size) const;
  void read_bytes(const std::string& name, void* to);

  std::filesystem::path path_;
  std::ifstream stream_;
  int64_t data_start_ = 0;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

// Through an AtomicFile. The tensors may be on any device. The same content always gives the same bytes.
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                       const Metadata& metadata = {});

}  // namespace effnet
