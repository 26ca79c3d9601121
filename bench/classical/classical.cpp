// classical_bench FILE [CLASSIFIER...]: cross-validates on the tensors features, labels and folds of a safetensors
// file. Prints for each classifier its name, its accuracy and the processor time of scaling, fitting and predicting, on
// one thread.
#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "effnet/kernels/platform/system.h"
#include "effnet/models/classical/pipeline.h"

using namespace effnet;
using namespace effnet::classical;

namespace {

void cross_validate(Kind kind, const NamedTensors& file) {
  const std::vector<float> labels = file.at("labels").values(), folds = file.at("folds").values();
  const int classes = static_cast<int>(std::ranges::max(labels)) + 1;
  double correct = 0;
  const std::clock_t start = std::clock();
  for (int fold = 0; fold <= static_cast<int>(std::ranges::max(folds)); ++fold) {
    std::vector<int> train, test;
    for (int row = 0; row < std::ssize(folds); ++row)
      (static_cast<int>(folds[row]) == fold ? test : train).push_back(row);
    Examples examples{take_rows(file.at("features"), train), {}, classes};
    for (const int row : train) examples.labels.push_back(static_cast<int>(labels[row]));
    const Tensor probabilities = Pipeline::fit(examples, {kind}).probabilities(take_rows(file.at("features"), test));
    const float* p = probabilities.data();
    for (const int row : test) {
      correct += std::max_element(p, p + classes) - p == static_cast<int>(labels[row]) ? 1 : 0;
      p += classes;
    }
  }
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  fmt::print("{} {:.5f} {:.5f}\n", name_of(kind), correct / static_cast<double>(labels.size()), seconds);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: classical_bench FILE [CLASSIFIER...]");
  set_thread_count(1);
  const NamedTensors file = SafetensorsFile(argv[1]).read_all();
  std::vector<std::string_view> names(argv + 2, argv + argc);
  if (names.empty()) names.assign(kKindNames.begin(), kKindNames.end());
  for (const std::string_view name : names) cross_validate(kind_named(name), file);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
