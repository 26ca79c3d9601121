// Classifies images that a program holds in memory, with the answers that `effnet predict` gives for their files.
#pragma once

#include <span>
#include <vector>

#include "effnet/apps/study/infer/image_classifier.h"
#include "effnet/data/image/source.h"

namespace effnet {

struct Answer {
  std::vector<float> probabilities;  // in the order of the model's classes()
  int label = 0;                     // the most probable class
  std::vector<int> flagged;          // the classes or findings that reach their thresholds
  float strangeness = 0;             // as in Familiarity; 0 from a model that cannot tell

  bool is_unfamiliar() const { return strangeness > 1; }
};

// Throws an Error if the image cannot be read.
Answer predict_image(ImageClassifier& model, const ImageSource& image);
// Any number of them, a batch at a time. The model is on `device`. The Error says which image cannot be read.
std::vector<Answer> predict_images(ImageClassifier& model, Device device, std::span<const ImageSource> images);

// One batch as the model sees it, decoded on all cores: what ImageClassifier's own functions take.
std::vector<Image> fitted_pictures(std::span<const ImageSource> images, const Preprocessing& preprocessing);

}  // namespace effnet
