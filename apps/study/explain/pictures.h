// The pictures of a journey's page. Those of channels are grids of three by three, in the same order.
#pragma once

#include "effnet/apps/study/explain/journey.h"
#include "effnet/apps/study/report/markup.h"

namespace effnet::explain {

constexpr const char *kBlue = "#2f7fd1", *kOrange = "#e8871e", *kGreen = "#17a07c", *kGrey = "#858d96";

report::Markup centred_text(double x, double y, const std::string& text, std::vector<report::Attribute> style = {});

// Each map goes from black at its least value to white at its greatest. Larger maps are shrunk to `most_pixels` a side.
report::Markup feature_grid(const Maps& maps, int most_pixels);
// Orange above zero and blue below, each filter scaled to its own largest weight.
report::Markup filter_grid(const Maps& filters);
// The gates of the shown channels, as cells that are filled so far.
report::Markup gate_grid(const std::vector<float>& gates, const std::vector<int>& channels);
// All gates, from the most closed to the most open.
report::Markup gate_profile(std::vector<float> gates);

enum class Colours : uint8_t { all, grey };
// Every filter of a stem, whose values are [side][side][3]: in colour, or as it acts on a grey image.
report::Markup stem_filter_sheet(const Maps& filters, Colours colours);

}  // namespace effnet::explain
