// Copies are found from the plainest to the most disguised: the same pixels, the same detail in the same place, and
// the same detail once the pictures are aligned by their landmarks.
#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>

#include "effnet/data/copies/detail_search.h"
#include "effnet/tensor/parallel.h"

namespace effnet {
namespace {

class CopySearch {
 public:
  CopySearch(std::span<const Fingerprint> fingerprints, std::span<const Fingerprint> more) {
    for (const std::span<const Fingerprint> list : {fingerprints, more}) {
      for (const Fingerprint& fingerprint : list) fingerprints_.push_back(&fingerprint);
    }
    std::unordered_map<uint64_t, int> first_with_content;
    for (int i = 0; i < std::ssize(fingerprints_); ++i) {
      const auto [entry, is_new] = first_with_content.emplace(fingerprints_[i]->content, i);
      if (is_new) distinct_.push_back(i);
      if (!is_new) pairs_.push_back({entry->second, i, true});
    }
  }

  // Rendered or heavily standardised pictures can all be as similar as copies are. So the members of a large family
  // must meet a higher bar, or else be linked by their landmarks.
  void link_unmoved() {
    constexpr double kBars[] = {kCopySimilarity, 0.97};
    const size_t largest_family = std::max<size_t>(8, distinct_.size() / 20);
    std::vector<int> members = distinct_;
    std::erase_if(members, [&](int i) { return fingerprints_[i]->detail == decltype(Fingerprint::detail){}; });
    for (const double bar : kBars) {
      if (members.empty()) break;
      Groups families(fingerprints_.size());
      members = keep_small_families(similar_pairs(fingerprints_, members, bar, families), families, largest_family);
    }
  }

  // A round of the search ignores the landmarks of a picture's own family, which would crowd out the others. So one
  // that has linked anything is followed by another.
  void link_moved() {
    constexpr int kLeastRounds = 2, kMostRounds = 6;
    std::vector<const Landmarks*> pictures;
    for (const int i : distinct_) pictures.push_back(&fingerprints_[i]->landmarks);
    Groups families = linked();
    std::vector<Copy> pairs;
    std::vector<std::set<int>> tried(pictures.size());
    for (int round = 0; round < kMostRounds; ++round) {
      std::vector<int> family_of;
      for (const int i : distinct_) family_of.push_back(families.first(i));
      const std::vector<std::vector<int>> likely = likely_copies(pictures, family_of, round);
      std::vector<std::vector<Copy>> found(pictures.size());
      for_each_item(pictures.size(), [&](int64_t a) {
        for (const int b : likely[a]) {
          const double value = tried[a].insert(b).second ? aligned_similarity(*pictures[a], *pictures[b]) : 0;
          const auto [original, copy] = std::minmax(distinct_[a], distinct_[b]);
          if (value >= kAlignedSimilarity) found[a].push_back({original, copy, false, value});
        }
      });
      const size_t before = pairs.size();
      for (const std::vector<Copy>& some : found) {
        std::copy_if(some.begin(), some.end(), std::back_inserter(pairs),
                     [&](const Copy& pair) { return families.join(pair.original, pair.copy); });
      }
      if (pairs.size() == before && round + 1 >= kLeastRounds) break;
    }
    // Drawings of a few shapes are moved copies of each other. No set that was augmented has so few originals.
    keep_small_families(pairs, families, std::max<size_t>(32, distinct_.size() / 5));
  }

  Copies finish() {
    Copies copies;
    Groups versions = linked();
    for (int i = 0; i < std::ssize(fingerprints_); ++i) copies.first.push_back(versions.first(i));
    for (const Copy& pair : pairs_) {
      if (pair.exact) continue;
      look_alikes_.erase(pair.original);
      look_alikes_.erase(pair.copy);
    }
    copies.look_alikes = look_alikes_.size();
    copies.pairs = std::move(pairs_);
    std::sort(copies.pairs.begin(), copies.pairs.end(),
              [](const Copy& a, const Copy& b) { return std::tie(a.original, a.copy) < std::tie(b.original, b.copy); });
    return copies;
  }

 private:
  Groups linked() const {
    Groups groups(fingerprints_.size());
    for (const Copy& pair : pairs_) groups.join(pair.original, pair.copy);
    return groups;
  }

  // Returns the members of the other families.
  std::vector<int> keep_small_families(const std::vector<Copy>& pairs, Groups& families, size_t largest) {
    std::vector<size_t> sizes(fingerprints_.size());
    for (const int i : distinct_) ++sizes[families.first(i)];
    const auto is_settled = [&](int i) { return sizes[families.first(i)] <= largest; };
    for (const Copy& pair : pairs) {
      if (is_settled(pair.original)) pairs_.push_back(pair);
    }
    std::vector<int> others = distinct_;
    std::erase_if(others, is_settled);
    look_alikes_.insert(others.begin(), others.end());
    return others;
  }

  std::vector<const Fingerprint*> fingerprints_;
  std::vector<int> distinct_;  // the first picture with each content
  std::vector<Copy> pairs_;
  std::set<int> look_alikes_;
};

}  // namespace

Copies search_for_copies(std::span<const Fingerprint> fingerprints, std::span<const Fingerprint> more) {
  CopySearch search(fingerprints, more);
  search.link_unmoved();
  search.link_moved();
  return search.finish();
}

Copies find_unmoved_copies(std::span<const Fingerprint> fingerprints) {
  CopySearch search(fingerprints, {});
  search.link_unmoved();
  return search.finish();
}

std::vector<bool> seen_before(std::span<const Fingerprint> images, std::span<const Fingerprint> known) {
  const std::vector<int> first = find_copies(known, images).first;
  std::vector<bool> seen;
  for (size_t i = known.size(); i < first.size(); ++i) seen.push_back(first[i] < std::ssize(known));
  return seen;
}

}  // namespace effnet
