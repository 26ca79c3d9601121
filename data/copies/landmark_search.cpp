// Finding the pictures that share landmarks, without comparing all pairs.
//
// Two views of one landmark differ in few of their 64 bits. So under some choice of 32 bits they start alike, and
// sorting all landmarks by those brings them together. Each is compared with its next few neighbours only, and
// remembers the pictures of the closest that it has met. These are its votes. A stranger gets a vote here and there,
// and a copy gets many.
#include <algorithm>

#include "effnet/data/copies/landmarks.h"
#include "effnet/tensor/parallel.h"
#include "effnet/tensor/random.h"

namespace effnet {
namespace {

constexpr int kOrdersInRound = 8;
constexpr int kLandmarkNeighbours = 12;
constexpr int kMostBitsApartInVote = 14;
constexpr int kVotes = 2;         // of a landmark
constexpr int kLikelyCopies = 4;  // of a picture, in a round
constexpr int kShelfBits = 8;     // the first bits of a key choose a shelf, and the shelves are sorted in parallel

// Picks 32 of the 64 bits in a random order, mostly of the low frequencies, which change least. It is looked up by
// byte.
class BitChoice {
 public:
  explicit BitChoice(Random random) {
    std::vector<std::pair<double, int>> order(64);
    for (int bit = 0; bit < 64; ++bit) order[bit] = {random.uniform() * (16 + bit), bit};
    std::sort(order.begin(), order.end());
    for (int place = 0; place < 32; ++place) {
      const int bit = order[place].second;
      for (uint32_t byte = 0; byte < 256; ++byte) keys_[bit / 8][byte] |= (byte >> bit % 8 & 1) << (31 - place);
    }
  }

  uint32_t operator()(uint64_t look) const {
    uint32_t key = 0;
    for (int i = 0; i < 8; ++i) key |= keys_[i][look >> 8 * i & 255];
    return key;
  }

 private:
  uint32_t keys_[8][256] = {};
};

// The closest pictures that a landmark has met, each once. The order in which it meets them does not matter.
struct Ballot {
  struct Vote {
    uint32_t apart : 6 = 63, picture : 26 = 0;
    bool operator<(const Vote& other) const {
      return apart != other.apart ? apart < other.apart : picture < other.picture;
    }
  };
  std::array<Vote, kVotes> votes;

  void offer(uint32_t apart, uint32_t picture) {
    const Vote vote{apart, picture};
    // It competes with the vote for the same picture, or else with the worst.
    Vote& rival = *std::find_if(votes.begin(), votes.end() - 1, [&](const Vote& v) { return v.picture == picture; });
    rival = std::min(rival, vote);
    std::sort(votes.begin(), votes.end());
  }
};

struct ShelvedLandmark {
  uint64_t look;
  uint32_t key, number;  // picture * Landmarks::kMost + its place there
};

void vote_on_shelf(std::vector<ShelvedLandmark>& shelf, std::span<const int> families, std::vector<Ballot>& ballots) {
  std::sort(shelf.begin(), shelf.end(), [](const auto& a, const auto& b) {
    return (uint64_t{a.key} << 32 | a.number) < (uint64_t{b.key} << 32 | b.number);
  });
  for (size_t i = 0; i < shelf.size(); ++i) {
    for (size_t j = i + 1; j < std::min(shelf.size(), i + 1 + kLandmarkNeighbours); ++j) {
      const int apart = bits_apart(shelf[i].look, shelf[j].look);
      if (apart > kMostBitsApartInVote) continue;
      const uint32_t a = shelf[i].number / Landmarks::kMost, b = shelf[j].number / Landmarks::kMost;
      if (families[a] == families[b]) continue;
      ballots[shelf[i].number].offer(apart, b);
      ballots[shelf[j].number].offer(apart, a);
    }
  }
}

// The pictures with the most votes from one picture's landmarks. A closer vote weighs more, and a single one nothing.
std::vector<int> count_votes(std::span<const Ballot> ballots) {
  std::vector<std::pair<int, int>> votes, totals;  // {picture, weight} and {-weight, picture}
  for (const Ballot& ballot : ballots) {
    for (const Ballot::Vote& vote : ballot.votes) {
      if (vote.apart <= kMostBitsApartInVote)
        votes.emplace_back(static_cast<int>(vote.picture), kMostBitsApartInVote + 4 - vote.apart);
    }
  }
  std::sort(votes.begin(), votes.end());
  for (size_t first = 0, end = 0; first < votes.size(); first = end) {
    int weight = 0;
    for (; end < votes.size() && votes[end].first == votes[first].first; ++end) weight += votes[end].second;
    if (end - first > 1) totals.emplace_back(-weight, votes[first].first);
  }
  std::sort(totals.begin(), totals.end());
  std::vector<int> pictures(std::min<size_t>(totals.size(), kLikelyCopies));
  for (size_t i = 0; i < pictures.size(); ++i) pictures[i] = totals[i].second;
  return pictures;
}

}  // namespace

std::vector<std::vector<int>> likely_copies(std::span<const Landmarks* const> pictures, std::span<const int> families,
                                            int round) {
  std::vector<Ballot> ballots(pictures.size() * Landmarks::kMost);
  for (int order = 0; order < kOrdersInRound; ++order) {
    const BitChoice key_of(Random(round).fork(order));
    std::vector<std::vector<ShelvedLandmark>> shelves(1 << kShelfBits);
    for (uint32_t picture = 0; picture < pictures.size(); ++picture) {
      for (int i = 0, count = pictures[picture]->count(); i < count; ++i) {
        const uint64_t look = pictures[picture]->looks[i];
        const uint32_t key = key_of(look);
        shelves[key >> (32 - kShelfBits)].push_back({look, key, picture * Landmarks::kMost + i});
      }
    }
    // A landmark lies on one shelf, so only one thread writes to its ballot.
    for_each_item(shelves.size(), [&](int64_t shelf) { vote_on_shelf(shelves[shelf], families, ballots); });
  }
  std::vector<std::vector<int>> likely(pictures.size());
  for_each_item(pictures.size(), [&](int64_t picture) {
    likely[picture] = count_votes(std::span(ballots).subspan(picture * Landmarks::kMost, Landmarks::kMost));
  });
  return likely;
}

}  // namespace effnet
