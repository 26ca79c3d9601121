// What overhead.py times in Python, in C++: python_twin MODEL IMAGE BATCH
//
// For each line of its input, "predict" or "step", it does that once and prints the seconds. So the two languages can
// take turns, and meet the same load on the machine.
#include <iostream>

#include "effnet/apps/study/stopwatch.h"
#include "effnet/effnet.h"

using namespace effnet;

int main(int argc, char** argv) try {
  if (argc != 4) throw UsageError("usage: python_twin MODEL IMAGE BATCH");
  const Device device = Device::best();
  Monitor quiet;
  const auto model = stored_classifier(argv[1], {}, device, quiet);
  const std::filesystem::path image = argv[2];

  const Model trained = open_model(argv[1]);
  Classifier& network = *trained.network;
  network.to(device);
  network.train();
  const std::vector<ImageSource> batch(std::stoi(argv[3]), image);
  const Tensor images = to_input(fitted_pictures(batch, trained.preprocessing), trained.preprocessing, device);
  const Tensor labels = Tensor::labels(std::vector<int32_t>(batch.size()), device);
  AdamW optimizer(network.parameters(), {});

  for (std::string job; std::cin >> job;) {
    const Stopwatch watch;
    if (job == "predict") {
      predict_image(*model, image);
    } else {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(network(images), labels);
      loss.backward();
      optimizer.step();
      loss.item();
    }
    std::cout << watch.seconds() << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
