#include "effnet/tensor/io/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>
#include <vector>

#include "effnet/kernels/half.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tensor/io/json.h"

namespace effnet {
namespace {

static_assert(std::endian::native == std::endian::little, "values are copied to and from the file as they are");

constexpr const char* kMetadataKey = "__metadata__";
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kMaxStoredRank = 16;

// 0 for a type that cannot be read.
int64_t stored_size_of(std::string_view type) {
  if (type == "F64" || type == "I64") return 8;
  if (type == "F32" || type == "I32") return 4;
  if (type == "F16" || type == "BF16") return 2;
  return type == "U8" ? 1 : 0;
}

const char* stored_name_of(DType type) {
  constexpr std::array kNames{"F32", "BF16", "F16", "I32", "U8"};
  return kNames.at(static_cast<size_t>(type));
}

[[noreturn]] void fail_on_tensor(const std::filesystem::path& path, std::string_view name, std::string_view problem) {
  throw Error(fmt::format("{}: tensor {:.200} {}", path.string(), name, problem));
}

// What people get in place of a model, told by its first bytes.
std::string_view impostor(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository";
  }
  if (start.starts_with("PK\x03\x04") || (start.starts_with('\x80') && start.size() > 1 && start[1] <= 5)) {
    return "looks like a PyTorch checkpoint, not a safetensors file. Convert it with models/convert_pth.py";
  }
  const size_t first = start.find_first_not_of(" \t\r\n");
  if (first != std::string_view::npos && start[first] == '<') {
    return "is a web page, not a safetensors file. Download the file itself: on the Hugging Face hub its address has "
           "/resolve/ in place of /blob/";
  }
  return "is not a safetensors file";
}

std::vector<int64_t> whole_numbers(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_whole = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && std::in_range<int64_t>(item.get<uint64_t>());
  };
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_whole)) {
    throw Error(fmt::format("has no list of whole numbers as its {}", key));
  }
  return list->get<std::vector<int64_t>>();
}

// Its errors continue the words "tensor NAME".
SafetensorsFile::Entry parse_entry(const nlohmann::json& json) {
  const auto type = json.find("dtype");
  if (type == json.end() || !type->is_string()) throw Error("has no dtype");
  SafetensorsFile::Entry entry{.type = type->get<std::string>(), .shape = whole_numbers(json, "shape")};
  const std::vector<int64_t> offsets = whole_numbers(json, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) throw Error("has data_offsets that are not a start and an end");
  entry.begin = offsets[0];
  entry.end = offsets[1];

  int64_t bytes = stored_size_of(entry.type);
  if (bytes == 0) throw Error(fmt::format("has the type {:.20}, which effnet cannot read. Save it as F32", entry.type));
  if (entry.shape.size() > kMaxStoredRank) throw Error(fmt::format("has more than {} axes", kMaxStoredRank));
  for (const int64_t length : entry.shape) {
    if (length == 0) throw Error("is empty, which no tensor of effnet can be");
    if (length > std::numeric_limits<int64_t>::max() / bytes) {
      throw Error(fmt::format("has the impossible shape {}", to_string(entry.shape)));
    }
    bytes *= length;
  }
  if (bytes != entry.end - entry.begin) {
    throw Error(fmt::format("is given {} bytes, but its shape {} in {} needs {}", entry.end - entry.begin,
                            to_string(entry.shape), entry.type, bytes));
  }
  return entry;
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code problem;
  const auto file_size = static_cast<int64_t>(std::filesystem::file_size(path_, problem));
  if (!problem) stream_.open(path_, std::ios::binary);
  if (!problem && !stream_) problem.assign(errno, std::generic_category());
  if (problem) throw Error(fmt::format("cannot read {}: {}", path_.string(), problem.message()));

  const nlohmann::json header = parse_json_object(read_header(file_size), "the header of " + path_.string());
  for (const auto& [name, value] : header.get_ref<const nlohmann::json::object_t&>()) {
    if (name == kMetadataKey) {
      if (value.is_null()) continue;
      if (!value.is_object() || !std::all_of(value.begin(), value.end(), [](auto& item) { return item.is_string(); })) {
        throw Error(fmt::format("{}: its metadata is not a table of strings", path_.string()));
      }
      metadata_ = value.get<Metadata>();
      continue;
    }
    try {
      entries_.emplace(name, parse_entry(value));
    } catch (const Error& error) {
      fail_on_tensor(path_, name, error.what());
    }
  }
  check_layout(file_size - data_start_);
}

std::string SafetensorsFile::read_header(int64_t file_size) {
  const auto fail = [&](std::string_view problem) { throw Error(fmt::format("{} {}", path_.string(), problem)); };
  if (file_size == 0) fail("is empty. Download or copy it again");
  std::string start(std::min<int64_t>(file_size, 64), '\0');
  stream_.read(start.data(), std::ssize(start));
  if (file_size <= kLengthBytes || start[kLengthBytes] != '{') fail(impostor(start));

  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kMaxJsonBytes) {
    fail(fmt::format("claims a header of {} bytes, and the limit is {} MiB", length, kMaxJsonBytes >> 20));
  }
  data_start_ = kLengthBytes + static_cast<int64_t>(length);
  std::string header(length, '\0');
  if (!stream_.seekg(kLengthBytes).read(header.data(), std::ssize(header))) {
    fail("is cut short within its header. Download or copy it again");
  }
  return header;
}

// The tensors must tile the data. Overlaps would let a small file claim any amount of memory.
void SafetensorsFile::check_layout(int64_t data_size) const {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> spans;
  spans.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) spans.emplace_back(entry.begin, entry.end, name);
  std::sort(spans.begin(), spans.end());

  int64_t position = 0;
  std::string_view previous = "the header";
  for (const auto& [begin, end, name] : spans) {
    if (begin != position) {
      fail_on_tensor(path_, name,
                     fmt::format("starts at byte {} of the data, but {:.200} ends at {}", begin, previous, position));
    }
    if (end > data_size) {
      fail_on_tensor(path_, name,
                     fmt::format("ends at byte {} of the data, which has only {}. The file is cut short: download or "
                                 "copy it again",
                                 end, data_size));
    }
    position = end;
    previous = name;
  }
  if (position != data_size) {
    throw Error(
        fmt::format("{}: {} bytes after {:.200} belong to no tensor", path_.string(), data_size - position, previous));
  }
}

void SafetensorsFile::narrow_to(const std::string& prefix) {
  const auto narrow = [&](auto& items) {
    for (auto& [name, item] : std::exchange(items, {})) {
      if (name.starts_with(prefix)) items[name.substr(prefix.size())] = std::move(item);
    }
  };
  narrow(entries_);
  narrow(metadata_);
}

void SafetensorsFile::read_bytes(const std::string& name, void* to) {
  const Entry& entry = entries_.at(name);
  if (!stream_.seekg(data_start_ + entry.begin).read(static_cast<char*>(to), entry.end - entry.begin)) {
    fail_on_tensor(path_, name, "cannot be read. The file has changed since it was opened, or its disk has failed");
  }
}

Tensor SafetensorsFile::read(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail_on_tensor(path_, name, "is missing");
  const std::string& type = found->second.type;
  const DType dtype = type == "U8" ? DType::u8 : type.starts_with('I') ? DType::i32 : DType::f32;
  Tensor tensor = Tensor::empty(found->second.shape, Device::cpu(), dtype);
  void* values = tensor.mutable_view().data;

  const auto read_converting = [&]<class Stored, class Kept>(Kept (*convert)(Stored)) {
    std::vector<Stored> stored(tensor.size());
    read_bytes(name, stored.data());
    std::transform(stored.begin(), stored.end(), static_cast<Kept*>(values), convert);
  };
  if (type == "F16") {
    read_converting(kernels::from_f16);
  } else if (type == "BF16") {
    read_converting(kernels::from_bf16);
  } else if (type == "F64") {
    read_converting(+[](double value) { return static_cast<float>(value); });
  } else if (type == "I64") {
    std::vector<int64_t> stored(tensor.size());
    read_bytes(name, stored.data());
    if (!std::all_of(stored.begin(), stored.end(), std::in_range<int32_t, int64_t>)) {
      fail_on_tensor(path_, name, "holds an integer of more than 32 bits");
    }
    std::copy(stored.begin(), stored.end(), static_cast<int32_t*>(values));
  } else {
    read_bytes(name, values);
  }
  return tensor;
}

std::map<std::string, Tensor> SafetensorsFile::read_all() {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, entry] : entries_) tensors.emplace(name, read(name));
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                       const Metadata& metadata) {
  // The widest types come first and the header is padded, so that readers that map the file find every value aligned.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(),
                   [](const auto& a, const auto& b) { return size_of(a.second.dtype()) > size_of(b.second.dtype()); });
  nlohmann::json json = nlohmann::json::object();
  if (!metadata.empty()) json[kMetadataKey] = metadata;
  size_t position = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == kMetadataKey) fail_on_tensor(path, name, "has a name that the format reserves");
    json[name] = {{"dtype", stored_name_of(tensor.dtype())},
                  {"shape", tensor.shape()},
                  {"data_offsets", {position, position + tensor.bytes()}}};
    position += tensor.bytes();
  }

  std::string header;
  try {
    header = json.dump();
  } catch (const nlohmann::json::type_error&) {
    throw Error(fmt::format("cannot write {}: a tensor's name or the metadata is not UTF-8", path.string()));
  }
  const uint64_t length = kernels::round_up<uint64_t>(header.size(), kLengthBytes);
  header.resize(length, ' ');
  if (length > kMaxJsonBytes) {
    throw Error(
        fmt::format("cannot write {}: its header would pass the limit of {} MiB", path.string(), kMaxJsonBytes >> 20));
  }

  AtomicFile file(path);
  file.append({reinterpret_cast<const char*>(&length), sizeof length});
  file.append(header);
  std::string bytes;
  for (const auto& [name, tensor] : ordered) {
    bytes.resize(tensor.bytes());
    tensor.download(bytes.data());
    file.append(bytes);
  }
  file.commit();
}

}  // namespace effnet
