// The loop that prediction on files and on images in memory share.
#pragma once

#include <functional>

#include "effnet/apps/study/infer/predict_images.h"
#include "effnet/data/cache/cache.h"

namespace effnet {

// For each batch of `count` images, calls receive(first, inputs, answers). decode(first, count) gives the inputs. The
// answer to one that has an error is empty.
void answer_in_batches(ImageClassifier& model, Device device, size_t count,
                       const std::function<std::vector<InputImage>(size_t, size_t)>& decode,
                       const std::function<void(size_t, std::span<const InputImage>, std::span<Answer>)>& receive);

}  // namespace effnet
