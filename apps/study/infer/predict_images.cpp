#include "effnet/apps/study/infer/predict_images.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "effnet/apps/study/infer/batches.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/data/image/resize.h"
#include "effnet/tensor/parallel.h"

namespace effnet {
namespace {

std::vector<Answer> answers_to(ImageClassifier& model, std::span<const Image> pictures) {
  if (pictures.empty()) return {};
  const ImageClassifier::Answers all = model.answers(pictures);
  const size_t classes = model.classes().size();
  std::vector<Answer> answers;
  for (size_t row = 0; row < pictures.size(); ++row) {
    const std::span<const float> own(all.probabilities.data() + row * classes, classes);
    answers.push_back({.probabilities = {own.begin(), own.end()},
                       .label = static_cast<int>(std::max_element(own.begin(), own.end()) - own.begin()),
                       .flagged = model.threshold.flagged(model.classes(), own),
                       .strangeness = all.strangeness.empty() ? 0 : all.strangeness[row]});
  }
  return answers;
}

// A file's error names the file. An image in memory has only its place.
Image fitted_picture(std::span<const ImageSource> images, size_t index, const Preprocessing& preprocessing) {
  try {
    return fit_to_input(image_from(images[index]), preprocessing);
  } catch (const Error& error) {
    if (images.size() == 1 || std::holds_alternative<std::filesystem::path>(images[index])) throw;
    throw Error(fmt::format("{} (the image at index {})", error.what(), index));
  }
}

}  // namespace

void answer_in_batches(ImageClassifier& model, Device device, size_t count,
                       const std::function<std::vector<InputImage>(size_t, size_t)>& decode,
                       const std::function<void(size_t, std::span<const InputImage>, std::span<Answer>)>& receive) {
  const size_t batch = InferenceStep::batch_size(model.preprocessing().size, device);
  // The cores decode the next images while a GPU works on these. On the CPU the two would only fight for them. All
  // cores wait for the slowest image of a stretch, so beside a GPU a stretch is several batches.
  const size_t stretch = device.is_host() ? batch : 8 * batch;
  const auto start_decoding = [&](size_t first) {
    return std::async(device.is_host() || first == 0 ? std::launch::deferred : std::launch::async, decode, first,
                      std::min(stretch, count - first));
  };

  auto next = start_decoding(0);
  std::vector<InputImage> decoded;
  for (size_t first = 0; first < count; first += batch) {
    if (first % stretch == 0) {
      decoded = next.get();
      if (first + stretch < count) next = start_decoding(first + stretch);
    }
    const std::span inputs = std::span(decoded).subspan(first % stretch, std::min(batch, count - first));
    // The model takes the readable pictures side by side, and then they go back.
    std::vector<size_t> places;
    std::vector<Image> pictures;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].error.empty()) continue;
      places.push_back(i);
      pictures.push_back(std::move(inputs[i].image));
    }
    std::vector<Answer> given = answers_to(model, pictures), answers(inputs.size());
    for (size_t row = 0; row < places.size(); ++row) {
      inputs[places[row]].image = std::move(pictures[row]);
      answers[places[row]] = std::move(given[row]);
    }
    receive(first, inputs, answers);
  }
}

std::vector<Image> fitted_pictures(std::span<const ImageSource> images, const Preprocessing& preprocessing) {
  std::vector<Image> pictures(images.size());
  for_each_item(std::ssize(images), [&](int64_t i) { pictures[i] = fitted_picture(images, i, preprocessing); });
  return pictures;
}

Answer predict_image(ImageClassifier& model, const ImageSource& image) {
  const Image picture = fit_to_input(image_from(image), model.preprocessing());
  return answers_to(model, {&picture, 1}).front();
}

std::vector<Answer> predict_images(ImageClassifier& model, Device device, std::span<const ImageSource> images) {
  const auto decode = [&](size_t first, size_t count) {
    std::vector<InputImage> inputs(count);
    for_each_item(std::ssize(inputs),
                  [&](int64_t i) { inputs[i].image = fitted_picture(images, first + i, model.preprocessing()); });
    return inputs;
  };
  std::vector<Answer> all;
  answer_in_batches(model, device, images.size(), decode,
                    [&](size_t /*first*/, std::span<const InputImage> /*inputs*/, std::span<Answer> answers) {
                      std::move(answers.begin(), answers.end(), std::back_inserter(all));
                    });
  return all;
}

}  // namespace effnet
