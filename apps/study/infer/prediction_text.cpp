#include "effnet/apps/study/infer/prediction_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>

#include "effnet/apps/study/metrics/json.h"
#include "effnet/apps/study/report/table.h"
#include "effnet/data/dataset/csv.h"

namespace effnet {

PredictionText::PredictionText(const ImageClassifier& model, std::string used)
    : classes_(model.classes()),
      threshold_(model.threshold),
      knows_familiar_(model.knows_familiar()),
      used_(std::move(used)) {}

std::vector<std::string> PredictionText::flagged_names(const Prediction& prediction) const {
  std::vector<std::string> names;
  names.reserve(prediction.flagged.size());
  for (const int k : prediction.flagged) names.push_back(classes_[k]);
  return names;
}

// As a manifest would spell it.
std::string PredictionText::answer(const Prediction& prediction) const {
  if (!threshold_.has_findings()) return classes_[prediction.label];
  return prediction.flagged.empty() ? "No Finding" : fmt::format("{}", fmt::join(flagged_names(prediction), "|"));
}

std::string PredictionText::line(const Prediction& prediction, int top) const {
  if (!prediction.error.empty()) return report::printable("skipped: " + prediction.error) + "\n";
  std::vector<int> order(classes_.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return prediction.probabilities[a] > prediction.probabilities[b]; });
  if (top > 0 || !threshold_.has_findings()) order.resize(std::min<size_t>(order.size(), top > 0 ? top : 3));
  std::string text = prediction.path + ":";
  for (const int k : order)
    text += fmt::format("{} {} {:.1f}%", k == order[0] ? "" : ",", classes_[k], 100 * prediction.probabilities[k]);
  if (!prediction.flagged.empty()) {
    text += fmt::format(" (flagged as {})", fmt::join(flagged_names(prediction), ", "));
  } else if (threshold_.has_findings()) {
    text += " (nothing flagged)";
  }
  if (prediction.is_unfamiliar()) text += " (unfamiliar)";
  return report::printable(text) + "\n";
}

std::string PredictionText::json(const Prediction& prediction, const HeatMapFiles& heat_maps) const {
  metrics::Json item{{"path", prediction.path}};
  const auto text = [&] { return item.dump(-1, ' ', false, metrics::Json::error_handler_t::replace); };
  if (!prediction.error.empty()) {
    item["error"] = prediction.error;
    return text();
  }
  item["label"] = answer(prediction);
  if (threshold_.has_findings()) item["findings"] = flagged_names(prediction);
  metrics::Json::object_t probabilities;  // appended to directly, since it finds a key by trying them all
  for (size_t k = 0; k < classes_.size(); ++k) probabilities.emplace_back(classes_[k], prediction.probabilities[k]);
  item["probabilities"] = std::move(probabilities);
  if (threshold_.value) item["flagged"] = !prediction.flagged.empty();
  if (knows_familiar_) {
    item["unfamiliar"] = prediction.is_unfamiliar();
    item["strangeness"] = prediction.strangeness;
  }
  if (!used_.empty()) item["model"] = used_;
  for (const auto& [k, file] : heat_maps)
    (threshold_.has_findings() ? item["heatmaps"][classes_[k]] : item["heatmap"]) = file;
  if (item.contains("heatmap")) item["heatmap_of"] = classes_[heat_maps[0].first];
  return text();
}

std::string PredictionText::csv_header() const {
  CsvWriter csv;
  csv.text("path").text("error").text("predicted");
  if (threshold_.value) csv.text("flagged");
  if (knows_familiar_) csv.text("unfamiliar").text("strangeness");
  if (!used_.empty()) csv.text("model");
  for (const std::string& name : classes_) csv.text("p_" + name);
  return csv.end_row().str();
}

std::string PredictionText::csv_row(const Prediction& prediction) const {
  CsvWriter csv;
  csv.text(prediction.path).text(prediction.error);
  const bool is_read = prediction.error.empty();
  // With all its digits, a probability is on the same side of a threshold as it was here.
  const auto number = [&](double value) {
    csv.number(is_read ? value : std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<float>::max_digits10);
  };
  csv.text(is_read ? answer(prediction) : "");
  if (threshold_.value) number(prediction.flagged.empty() ? 0 : 1);
  if (knows_familiar_) {
    number(prediction.is_unfamiliar() ? 1 : 0);
    number(prediction.strangeness);
  }
  if (!used_.empty()) csv.text(used_);
  for (size_t k = 0; k < classes_.size(); ++k) number(is_read ? prediction.probabilities[k] : 0);
  return csv.end_row().str();
}

}  // namespace effnet
