// Disjoint sets: joining a with b and b with c also joins a with c.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace effnet {

class Groups {
 public:
  explicit Groups(size_t count) : parent_(count) { std::iota(parent_.begin(), parent_.end(), 0); }

  // The lowest member of the item's group.
  int first(int item) {
    while (parent_[item] != item) item = parent_[item] = parent_[parent_[item]];
    return item;
  }

  // False if they were together already.
  bool join(int a, int b) {
    const int first_a = first(a), first_b = first(b);
    parent_[std::max(first_a, first_b)] = std::min(first_a, first_b);
    return first_a != first_b;
  }

  // Each item's group, counted from 0 in order of appearance.
  std::vector<int> numbers() {
    std::vector<int> numbers(parent_.size());
    for (int item = 0, count = 0; item < std::ssize(numbers); ++item) {
      numbers[item] = first(item) == item ? count++ : numbers[first(item)];
    }
    return numbers;
  }

 private:
  std::vector<int> parent_;
};

}  // namespace effnet
