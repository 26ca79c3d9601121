// Diagrams of a network and of its blocks. A tensor is a box, taller for more pixels and wider for more channels.
#pragma once

#include "effnet/apps/study/explain/survey.h"
#include "effnet/apps/study/report/plot.h"

namespace effnet::explain {

// Each layer's output, stage by stage, over each stage's share of the costs. A stage links to the element whose id is
// the name of its first layer.
report::Drawing network_diagram(const Survey& survey);

// Of a layer that is a block of either kind.
report::Drawing block_diagram(const Layer& layer);

}  // namespace effnet::explain
