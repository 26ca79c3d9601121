#include "effnet/tests/support/support.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

namespace effnet::testing {
namespace {

void set_variable(const std::string& name, const std::optional<std::string>& value) {
  value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "effnet-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::filesystem::path& name, std::string_view bytes) const {
  auto file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

ScopedVariable::ScopedVariable(std::string name, const std::optional<std::string>& value) : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  set_variable(name_, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, before_); }

bool& has_skipped() {
  static bool skipped = false;
  return skipped;
}

void skip(std::string_view reason) {
  has_skipped() = true;
  std::cout << "SKIPPED: " << reason << std::endl;
}

std::filesystem::path fixture(const std::filesystem::path& name) { return EFFNET_TESTS_FOLDER / name; }

std::optional<std::filesystem::path> real_data(const std::filesystem::path& name) {
  const char* root = std::getenv("EFFNET_TEST_DATA");
  if (root != nullptr && std::filesystem::exists(root / name)) return root / name;
  skip("set EFFNET_TEST_DATA to a folder that holds " + name.string());
  return std::nullopt;
}

}  // namespace effnet::testing
