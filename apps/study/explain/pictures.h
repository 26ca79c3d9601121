// The pictures of a journey's page. Those of channels are grids of three by three, in the same order.
#pragma once

#include "effnet/apps/study/explain/journey.h"
#include "effnet/apps/study/report/plot.h"
#include "effnet/kernels/fused.h"

namespace effnet::explain {

// Each map goes from black at its least value to white at its greatest. Larger maps are shrunk to `most_pixels` a side.
report::Markup feature_grid(const Maps& maps, int most_pixels);
// Orange above zero and blue below, each filter scaled to its own largest weight.
report::Markup filter_grid(const Maps& filters);
// The gates of the shown channels, as cells that are filled so far.
report::Markup gate_grid(const std::vector<float>& gates, const std::vector<int>& channels);
// All gates, from the most closed to the most open.
report::Markup gate_profile(std::vector<float> gates);

// The block's tensors as boxes, whose height grows with their side and whose width grows with their channels.
report::Drawing block_diagram(const kernels::BlockShape& block, Activation activation);

}  // namespace effnet::explain
