// Classifies image files, as `effnet predict` does: any number of them, in bounded memory.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "effnet/apps/study/infer/image_classifier.h"
#include "effnet/data/image/source.h"

namespace effnet {

struct Prediction {
  const std::string& path;
  const std::string& error;  // why the file cannot be read; if not empty, there is nothing below
  const Image& picture;      // as the model saw it
  std::span<const float> probabilities;
  int label = 0;             // the most probable class
  std::vector<int> flagged;  // the classes or findings that reach their thresholds
  float strangeness = 0;     // as in Familiarity; 0 from a model that cannot tell

  bool is_unfamiliar() const { return strangeness > 1; }
};

// Calls `receive` for each file in order. The model is on `device`.
void predict_files(ImageClassifier& model, Device device, std::span<const std::string> paths,
                   const std::function<void(const Prediction&)>& receive);
// The same, a batch at a time.
void predict_batches(ImageClassifier& model, Device device, std::span<const std::string> paths,
                     const std::function<void(std::span<const Prediction>)>& receive);

// Names the heat maps in a folder: NAME.heatmap.png, or NAME.heatmap-2.png and so on where that is another image's.
// Each map holds a hash of its image's file, so an image that is classified again gets the name it had.
class HeatMapNames {
 public:
  explicit HeatMapNames(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // With a `subject`, NAME.heatmap.SUBJECT.png.
  std::string claim(const std::string& image, const std::string& subject = {});

 private:
  std::filesystem::path folder_;
  std::map<std::string, int> last_numbers_;  // by NAME
};

// Writes each file's picture under the Grad-CAM map of its `label`, as a PNG file with the name at the same
// place, on all cores. Predictions with an error are left out.
void write_heat_maps(ImageClassifier& model, std::span<const Prediction> predictions,
                     std::span<const std::string> files);

// The class and the file of each of an image's heat maps.
using HeatMapFiles = std::vector<std::pair<int, std::string>>;
// Names and writes the heat maps of each prediction: of the class `named`, or else of each flagged finding, or else of
// its class_to_explain(). A file's name says what its map is of, except in the last case.
std::vector<HeatMapFiles> explain_answers(ImageClassifier& model, std::span<const Prediction> predictions,
                                          HeatMapNames& names, int named = -1);

struct ExplainedImage {
  int target = 0;       // the class
  report::HeatMap map;  // over the square that the model saw
  Image picture;        // as in a heat map's file: the image under the map, with a label and a scale
};
// One image's heat map, of the class `target` or else of its class_to_explain().
ExplainedImage explain_image(ImageClassifier& model, const ImageSource& source, std::optional<int> target = {});

}  // namespace effnet
