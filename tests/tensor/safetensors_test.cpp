#include "effnet/tensor/io/safetensors.h"

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

std::string safetensors_bytes(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data_bytes, '\0');
}

std::string complaint_about(const std::string& bytes) {
  const TemporaryFolder folder;
  return error_of([&] { SafetensorsFile(folder.write("model.safetensors", bytes)).read_all(); });
}

std::map<std::string, Tensor> assorted_tensors() {
  Tensor bytes = Tensor::empty({3}, Device::cpu(), DType::u8);
  bytes.upload("\x01\x02\xff");
  return {{"a.bytes", bytes},
          {"weight \"é\"", Tensor::from({2, 3}, {1, -2, 3.5F, 1e-30F, 5, 6})},
          {"labels", Tensor::labels({7, -8})},
          {"scalar", Tensor::full({}, 4)}};
}

}  // namespace

TEST_CASE("safetensors files give back what was written and always have the same bytes") {
  const TemporaryFolder folder;
  const Metadata metadata{{"note", "[[[[[[[[[[[[[[[[[[[[ \"quoted\\\" [[[[[[[[[[[[[[[[[[[[\n"}};
  const auto tensors = assorted_tensors();
  write_safetensors(folder / "a", tensors, metadata);
  SafetensorsFile file(folder / "a");
  CHECK(file.metadata() == metadata);
  for (const auto& [name, tensor] : tensors) {
    const Tensor read = file.read(name);
    CHECK(read.shape() == tensor.shape());
    CHECK(read.dtype() == tensor.dtype());
    CHECK(read.values() == tensor.values());
    CHECK(file.entries().at(name).begin % size_of(tensor.dtype()) == 0);
  }
  write_safetensors(folder / "b", file.read_all(), metadata);
  CHECK(read_file(folder / "a") == read_file(folder / "b"));
  CHECK_ERROR("tensor absent is missing", file.read("absent"));
  CHECK_ERROR("not UTF-8", write_safetensors(folder / "c", {}, {{"name", "\xff"}}));
}

TEST_CASE("every type in a file from the Python safetensors package is read") {
  SafetensorsFile file(fixture("reference/types.safetensors"));
  CHECK(file.metadata() == Metadata{{"format", "pt"}});
  for (const char* name : {"float64", "float32", "float16", "bfloat16"}) {
    CHECK(file.read(name).dtype() == DType::f32);
    CHECK(file.read(name).shape() == Shape{2, 2});
    CHECK(file.read(name).values() == std::vector<float>{0.5F, -1.25F, 3, 1024});
  }
  for (const char* name : {"int64", "int32", "uint8"}) CHECK(file.read(name).values() == std::vector<float>{0, 7, 200});
  CHECK(file.read("int64").dtype() == DType::i32);
}

TEST_CASE("a safetensors header that lies is an error that names the tensor") {
  const auto check = [](const std::string& entry, size_t data_bytes, const std::string& problem) {
    const std::string first = R"({"first":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},"liar":)";
    const std::string message = complaint_about(safetensors_bytes(first + entry + "}", data_bytes));
    CHECK_MESSAGE(contains(message, "model.safetensors: tensor liar " + problem), message);
  };
  check(R"({"dtype":"F32","shape":[2],"data_offsets":[8,16]})", 15, "ends at byte 16");
  check(R"({"dtype":"F32","shape":[3],"data_offsets":[8,16]})", 16, "is given 8 bytes");
  check(R"({"dtype":"F32","shape":[2],"data_offsets":[4,12]})", 12, "starts at byte 4");
  check(R"({"dtype":"F32","shape":[2],"data_offsets":[12,20]})", 20, "starts at byte 12");
  check(R"({"dtype":"F32","shape":[2],"data_offsets":[16,8]})", 16, "has data_offsets that");
  check(R"({"dtype":"F32","shape":[2],"data_offsets":[8]})", 16, "has data_offsets that");
  check(R"({"dtype":"F32","shape":[2],"data_offsets":[8,18446744073709551615]})", 16, "has no list");
  check(R"({"dtype":"F32","shape":[-2],"data_offsets":[8,16]})", 16, "has no list");
  check(R"({"dtype":"F32","shape":[2.5],"data_offsets":[8,16]})", 16, "has no list");
  check(R"({"dtype":"F32","shape":[4611686018427387906],"data_offsets":[8,16]})", 16, "has the impossible shape");
  check(R"({"dtype":"U8","shape":[4294967296,0],"data_offsets":[8,8]})", 8, "is empty");
  check(R"({"dtype":"U8","shape":[1000000000000],"data_offsets":[8,1000000000008]})", 16, "ends at byte");
  check(R"({"dtype":"F8_E4M3","shape":[8],"data_offsets":[8,16]})", 16, "has the type F8_E4M3");
  check("5", 8, "has no dtype");
}

TEST_CASE("what is not a safetensors file is called by its name") {
  const auto check = [](const std::string& bytes, const char* part) {
    const std::string message = complaint_about(bytes);
    CHECK_MESSAGE(contains(message, part), message);
  };
  check("", "is empty");
  check("abc", "is not a safetensors file");
  check("version https://git-lfs.github.com/spec/v1\noid sha256:d5\nsize 21355344\n", "git lfs pull");
  check("PK\x03\x04 archive/data.pkl", "convert_pth.py");
  check("\x80\x02\x8a\nl\xfc\x9c\x46\xf9 j", "convert_pth.py");
  check("\n<!doctype html><html>", "web page");
  check(std::string(7, '\x7f') + '\0' + "{}", "the limit is 8 MiB");
  check(safetensors_bytes("{\"a\":" + std::string(100000, '['), 0), "limit of 16 levels");
  check(safetensors_bytes("{\"a\":}", 0), "not valid JSON");
  check(safetensors_bytes(R"({"__metadata__":{"a":1}})", 0), "table of strings");
  check(safetensors_bytes("{}", 3), "3 bytes after the header belong to no tensor");
  const TemporaryFolder folder;
  CHECK_ERROR("cannot read", SafetensorsFile(folder / "absent"));
  CHECK_ERROR("cannot read", SafetensorsFile(folder.path()));
}

TEST_CASE("a damaged safetensors file is refused or read within its bounds") {
  const TemporaryFolder folder;
  write_safetensors(folder / "whole", assorted_tensors(), {{"key", "value"}});
  const std::string whole = read_file(folder / "whole");
  for (size_t length = 0; length < whole.size(); ++length) {
    CHECK_THROWS_AS(SafetensorsFile(folder.write("cut", whole.substr(0, length))), Error);
  }

  Random random(1);
  constexpr std::string_view kLikely = "0123456789-,:[]{}\"eFIU";
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = whole;
    for (int change = 0; change <= trial % 3; ++change) {
      bytes[random.below(std::ssize(bytes))] = kLikely[random.below(kLikely.size())];
    }
    try {
      size_t total = 0;
      for (const auto& [name, tensor] : SafetensorsFile(folder.write("bad", bytes)).read_all()) total += tensor.bytes();
      CHECK(total < whole.size());
      ++accepted;
    } catch (const Error& error) {
      CHECK(contains(error.what(), "bad"));
    }
  }
  CHECK(accepted > 0);
}

}  // namespace effnet::testing
