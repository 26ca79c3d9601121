// What every test program shares.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace effnet::testing {

// A fresh folder that is removed with everything in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  // Also makes the folders on the way.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

// Sets an environment variable, or unsets it given nullopt, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  std::string name_;
  std::optional<std::string> before_;
};

// Makes CTest report the test as skipped. The test then returns.
void skip(std::string_view reason);
bool& has_skipped();

// A committed file, by its path under tests/.
std::filesystem::path fixture(const std::filesystem::path& name);

// A set of real X-rays under $EFFNET_TEST_DATA. Without it the test is marked as skipped, and should return.
std::optional<std::filesystem::path> real_data(const std::filesystem::path& name);

// The message of the exception that `action` throws; empty if it throws none.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return {};
}

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace effnet::testing

// Checks that the expression throws, with `part` in the message.
#define CHECK_ERROR(part, ...)                                                                         \
  do {                                                                                                 \
    const std::string message_ = ::effnet::testing::error_of([&] { static_cast<void>(__VA_ARGS__); }); \
    CHECK_MESSAGE(::effnet::testing::contains(message_, part), "the error was: ", message_);           \
  } while (false)
