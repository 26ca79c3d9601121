// Every way to predict, on several threads at once, against one thread's bits. For the CPU and for cards.
#pragma once

#include <barrier>
#include <future>

#include "effnet/apps/study/infer/predict_files.h"
#include "effnet/data/image/phantoms.h"
#include "effnet/data/image/resize.h"
#include "effnet/data/loader.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {

// job(thread) on threads that start together.
template <class Job>
auto on_threads(int count, const Job& job) {
  std::barrier start(count);
  std::vector<std::future<decltype(job(0))>> running;
  running.reserve(count);
  for (int thread = 0; thread < count; ++thread) {
    running.push_back(std::async(std::launch::async, [&, thread] {
      start.arrive_and_wait();
      return job(thread);
    }));
  }
  std::vector<decltype(job(0))> results;
  results.reserve(count);
  for (auto& each : running) results.push_back(each.get());
  return results;
}

class ManyThreads {
 public:
  ManyThreads(Device device, const Architecture& architecture, int threads, int rounds)
      : device_(device), threads_(threads), rounds_(rounds) {
    write_phantoms(data_, {.train_per_class = 1, .test_per_class = 1, .size = 32});
    const Model model = new_model({.architecture = architecture, .classes = {"a", "b"}, .weights = kNoWeights});
    paths_ = list_images({&data_, 1});
    paths_.resize(2);
    for (const std::string& path : paths_) pictures_.push_back(fit_to_input(read_image(path), model.preprocessing));

    // A new network answers alike for all images: its last layer is 0, and its statistics are no image's.
    Random random(1);
    for (Tensor& weight : model.network->head().parameters())
      weight.copy_from(Tensor::normal(weight.shape(), random, 0.1F));
    for (BatchNorm* norm : model.network->find_all<BatchNorm>()) norm->set_momentum(1);
    (*model.network)(to_input(pictures_, model.preprocessing, Device::cpu()));
    save_model(model, file_);
  }

  // The models are fresh, so the threads also meet where weights are folded and graphs are captured.
  void check() const {
    const std::vector<float> expected = answers(*classifier(), network());
    REQUIRE(expected[0] != expected[2]);
    const auto shared_classifier = classifier();
    const Model shared_network = network();
    const auto own = on_threads(threads_, [&](int /*thread*/) { return answers(*classifier(), network()); });
    const auto shared =
        on_threads(threads_, [&](int /*thread*/) { return answers(*shared_classifier, shared_network); });
    for (int thread = 0; thread < threads_; ++thread) {
      CHECK(own[thread] == expected);
      CHECK(shared[thread] == expected);
    }
  }

 private:
  std::unique_ptr<ImageClassifier> classifier() const {
    Monitor quiet;
    return stored_classifier(file_, {}, device_, quiet);
  }

  Model network() const {
    Model model = open_model(file_);
    model.network->to(device_);
    return model;
  }

  std::vector<float> answers(ImageClassifier& classifier, const Model& model) const {
    std::vector<float> all;
    const auto add = [&](std::span<const float> values) { all.insert(all.end(), values.begin(), values.end()); };
    for (int round = 0; round < rounds_; ++round) {
      add(classifier.probabilities(pictures_).values());
      predict_files(classifier, device_, paths_, [&](const Prediction& answer) { add(answer.probabilities); });
      for (const report::HeatMap& map : classifier.heat_maps(pictures_, std::vector{0, 1})) add(map.values);
      const NoGrad no_grad;
      add((*model.network)(to_input(pictures_, model.preprocessing, device_)).values());
    }
    return all;
  }

  Device device_;
  int threads_, rounds_;
  TemporaryFolder folder_;
  std::filesystem::path data_ = folder_ / "data", file_ = folder_ / "model.safetensors";
  std::vector<std::string> paths_;
  std::vector<Image> pictures_;
};

}  // namespace effnet::testing
