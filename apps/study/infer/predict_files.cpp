#include "effnet/apps/study/infer/predict_files.h"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <fstream>

#include "effnet/apps/study/infer/batches.h"
#include "effnet/apps/study/infer/grad_cam.h"
#include "effnet/apps/study/run/claim.h"
#include "effnet/data/image/resize.h"
#include "effnet/tensor/parallel.h"

namespace effnet {
namespace {

// `shown` is the whole image, or all that the model saw if it crops. The map lies over it in its own proportions.
Image under_heat_map(const Image& shown, const report::HeatMap& map, Fit fit) {
  constexpr int kLongestSide = 768;
  const int longest = std::max(shown.height, shown.width),
            side = std::clamp(longest, report::kLegendWidth, kLongestSide);
  const auto scaled = [&](int length) {
    return std::max(1, static_cast<int>(std::lround(1.0 * length * side / longest)));
  };
  if (fit != Fit::pad) return report::overlay(resize(shown, scaled(shown.height), scaled(shown.width)), map);
  // The map also covers the bars, which are cut off again.
  return cut_out(report::overlay(fit_to_input(shown, {.size = side, .fit = Fit::pad}), map), padded_place(shown, side));
}

// "93.1% Covid (flagged)". The figure comes first, so that a long name cannot push it out.
std::string heat_map_label(const ImageClassifier& model, int k, std::span<const float> probabilities,
                           std::span<const int> flagged) {
  const std::string& name = model.classes().at(k);
  const bool is_ascii = std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
  return fmt::format("{:.1f}% {}{}{}", 100 * probabilities[k], is_ascii ? "" : fmt::format("class {}: ", k), name,
                     std::ranges::count(flagged, k) > 0 ? " (flagged)" : "");
}

// A class as part of a file's name. What some system forbids there is written as in a URL.
std::string name_in_file(const std::string& name, int place) {
  constexpr size_t kLongest = 100;
  std::string safe;
  for (const char letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_forbidden = code < ' ' || std::string_view(R"(/\:*?"<>|%)").find(letter) != std::string_view::npos;
    safe += is_forbidden ? fmt::format("%{:02X}", code) : std::string(1, letter);
  }
  return safe.empty() || safe.size() > kLongest ? fmt::format("class {}", place) : safe;
}

// A PNG file starts with a signature and a header of fixed sizes. Chunks of any kind may follow.
constexpr size_t kPngHeaderBytes = 33;

// A chunk of text that tells which image a heat map is of: its length, its type and content, and their checksum.
std::string origin_chunk(const std::string& image) {
  const auto big_endian = [](size_t n) {
    return std::string{static_cast<char>(n >> 24), static_cast<char>(n >> 16), static_cast<char>(n >> 8),
                       static_cast<char>(n)};
  };
  const std::string body = fmt::format("tEXtHeat map of{}{:016x}", '\0', std::hash<std::string>()(read_file(image)));
  return big_endian(body.size() - 4) + body +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

bool has_chunk(const std::filesystem::path& png, const std::string& chunk) {
  std::string start(kPngHeaderBytes + chunk.size(), '\0');
  std::ifstream(png, std::ios::binary).read(start.data(), std::ssize(start));
  return start.ends_with(chunk);
}

}  // namespace

std::string HeatMapNames::claim(const std::string& image, const std::string& subject) {
  const std::string name =
      folder_ / (std::filesystem::path(image).stem() += subject.empty() ? ".heatmap" : ".heatmap." + subject);
  std::string origin;
  for (int& number = last_numbers_[name];;) {
    const std::filesystem::path file = numbered_path(name, ++number, ".png");
    if (claim_file(file)) return file;
    if (origin.empty()) origin = origin_chunk(image);
    if (has_chunk(file, origin)) return file;
  }
}

void predict_batches(ImageClassifier& model, Device device, std::span<const std::string> paths,
                     const std::function<void(std::span<const Prediction>)>& receive) {
  const auto decode = [&](size_t first, size_t count) {
    return read_inputs(paths.subspan(first, count), model.preprocessing());
  };
  const auto pass_on = [&](size_t first, std::span<const InputImage> inputs, std::span<Answer> answers) {
    std::vector<Prediction> predictions;
    for (size_t i = 0; i < inputs.size(); ++i) {
      predictions.push_back({paths[first + i], inputs[i].error, inputs[i].image, answers[i].probabilities,
                             answers[i].label, answers[i].flagged, answers[i].strangeness});
    }
    receive(predictions);
  };
  answer_in_batches(model, device, paths.size(), decode, pass_on);
}

void predict_files(ImageClassifier& model, Device device, std::span<const std::string> paths,
                   const std::function<void(const Prediction&)>& receive) {
  predict_batches(model, device, paths, [&](std::span<const Prediction> batch) {
    for (const Prediction& prediction : batch) receive(prediction);
  });
}

void write_heat_maps(ImageClassifier& model, std::span<const Prediction> predictions,
                     std::span<const std::string> files) {
  if (files.size() != predictions.size()) throw Error("write_heat_maps() needs a file name for each prediction");
  std::vector<size_t> places;
  std::vector<Image> pictures;
  std::vector<int> labels;
  for (size_t i = 0; i < predictions.size(); ++i) {
    if (!predictions[i].error.empty()) continue;
    places.push_back(i);
    pictures.push_back(predictions[i].picture);
    labels.push_back(predictions[i].label);
  }
  const std::vector<report::HeatMap> maps = model.heat_maps(pictures, labels);
  for_each_item(std::ssize(maps), [&](int64_t i) {
    const Prediction& prediction = predictions[places[i]];
    const Fit fit = model.preprocessing().fit;
    const Image overlaid =
        under_heat_map(fit == Fit::crop ? prediction.picture : read_image(prediction.path), maps[i], fit);
    std::string png = encode_png(report::with_legend(
        overlaid, maps[i], heat_map_label(model, labels[i], prediction.probabilities, prediction.flagged)));
    write_file(files[places[i]], png.insert(kPngHeaderBytes, origin_chunk(prediction.path)), Sync::skip);
  });
}

std::vector<HeatMapFiles> explain_answers(ImageClassifier& model, std::span<const Prediction> predictions,
                                          HeatMapNames& names, int named) {
  const bool is_of_label = named < 0 && !model.has_findings();
  std::vector<HeatMapFiles> each;
  std::vector<Prediction> subjects;
  std::vector<std::string> files;
  for (const Prediction& prediction : predictions) {
    HeatMapFiles& own = each.emplace_back();
    if (!prediction.error.empty()) continue;
    const int one = named >= 0 ? named : class_to_explain(prediction.probabilities, prediction.flagged);
    for (const int k : named >= 0 || is_of_label ? std::vector{one} : prediction.flagged) {
      subjects.emplace_back(prediction).label = k;
      files.push_back(names.claim(prediction.path, is_of_label ? "" : name_in_file(model.classes()[k], k)));
      own.emplace_back(k, files.back());
    }
  }
  write_heat_maps(model, subjects, files);
  return each;
}

ExplainedImage explain_image(ImageClassifier& model, const ImageSource& source, std::optional<int> target) {
  const Image image = image_from(source), picture = fit_to_input(image, model.preprocessing());
  const std::vector<float> probabilities = model.probabilities({&picture, 1}).values();
  const std::vector<int> flagged = model.threshold.flagged(model.classes(), probabilities);
  const int k = target.value_or(class_to_explain(probabilities, flagged));
  const report::HeatMap map = model.heat_maps({&picture, 1}, {&k, 1}).at(0);
  const Fit fit = model.preprocessing().fit;
  return {k, map,
          report::with_legend(under_heat_map(fit == Fit::crop ? picture : image, map, fit), map,
                              heat_map_label(model, k, probabilities, flagged))};
}

}  // namespace effnet
