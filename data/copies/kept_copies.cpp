// Keeping the result of a search for copies from run to run. The file is named by a hash of what was searched, so it
// cannot go stale, and it holds only places in that list: no name and nothing of any picture.
#include <fmt/core.h>
#include <xxhash.h>

#include <optional>
#include <sstream>

#include "effnet/data/cache/pixel_store.h"
#include "effnet/data/copies/fingerprint.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

constexpr uint64_t kSearchVersion = 1;  // raise it when the search may find other pairs
constexpr size_t kLeastToKeep = 200;    // a shorter list is searched in a moment

std::string with_checksum(std::string_view body) {
  return fmt::format("{:016x}{}", XXH3_64bits(body.data(), body.size()), body);
}

std::string serialize_copies(const Copies& copies) {
  std::string body = fmt::format("\n{}\n", copies.look_alikes);
  for (const int first : copies.first) body += fmt::format("{}\n", first);
  for (const Copy& pair : copies.pairs)
    body += fmt::format("{} {} {:d} {}\n", pair.original, pair.copy, pair.exact, pair.similarity);
  return with_checksum(body);
}

std::optional<Copies> parse_copies(const std::string& bytes, size_t pictures) {
  const std::string body = bytes.substr(std::min(bytes.find('\n'), bytes.size()));
  if (bytes != with_checksum(body)) return std::nullopt;
  std::istringstream numbers(body);
  numbers.imbue(std::locale::classic());
  Copies copies{.first = std::vector<int>(pictures)};
  numbers >> copies.look_alikes;
  for (int& first : copies.first) numbers >> first;
  for (Copy pair; numbers >> pair.original >> pair.copy >> pair.exact >> pair.similarity;) copies.pairs.push_back(pair);
  return copies;
}

}  // namespace

Copies find_copies(std::span<const Fingerprint> fingerprints, std::span<const Fingerprint> more) {
  const size_t count = fingerprints.size() + more.size();
  if (count < kLeastToKeep) return search_for_copies(fingerprints, more);
  uint64_t hash = kSearchVersion;
  for (const std::span<const Fingerprint> list : {fingerprints, more})
    hash = XXH3_64bits_withSeed(list.data(), list.size_bytes(), hash);
  std::optional<Copies> copies;
  try {
    const std::filesystem::path file = cache_folder() / fmt::format("{:016x}.copies", hash);
    if (std::error_code ignored; std::filesystem::exists(file, ignored)) copies = parse_copies(read_file(file), count);
    if (copies) return *copies;
    copies = search_for_copies(fingerprints, more);
    write_file(file, serialize_copies(*copies), Sync::skip);
  } catch (const Error&) {
    // Without a cache the result is the same, and only takes longer.
  }
  return copies ? *copies : search_for_copies(fingerprints, more);
}

}  // namespace effnet
