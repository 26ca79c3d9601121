// The numbers by which the planners choose how to spread a kernel over the card, and where each comes from. Any choice
// computes the same function, so other values change only the speed and the order of some sums.
//
// All were set with prototypes of these kernels on an H100. Where a group was fitted to timings, the method and the
// quality of the fit are not recorded: a name says which term of a cost the number weighs, not that this term was
// measured by itself.
#pragma once

namespace effnet::kernels::cuda::tuning {

// Inference, expand + depthwise: widen_cost() in folded/expand_depthwise.cu. Roughly in cycles, and fitted to B0.
namespace widen {
constexpr double kStart = 650, kRow = 60;                     // for a warp, and for each input row
constexpr double kActivate = 4, kFetch = 0.35;                // for each input column, and for each channel of X in it
constexpr double kMaskRecomputed = 1.4, kMaskShuffled = 0.1;  // for each input column, unless the strips fit exactly
constexpr double kProduct = 2.5;                              // for 16 channels of X in a pair of columns
constexpr int kTap = 2, kOutput = 7;                          // for each tap of an output, and for the output
constexpr double kLatency = 0.45, kSerialLatency = 3.2;       // times all of a warp's work, and its serial part
constexpr double kRaggedEnd = 0.1, kPooling = 0.2;            // times a wave's work; for each partial sum
constexpr double kLoneBlock = 1.2, kNarrowWrites = 1.2;       // factors on the whole cost
// Limits, whose origin is not recorded. D counts as large, several times L2, beyond this many values.
constexpr int kLarge = 64'000'000, kMostRows = 32, kMostRowsIfLarge = 20, kWideWarps = 3, kWideWarpsIfLarge = 5;
constexpr double kMostSharedMemory = 0.6;
}  // namespace widen

// Inference, project: narrow_cost() in folded/project.cu. Roughly in cycles, and fitted to B0.
namespace narrow {
constexpr double kTile = 70, kAccumulator = 4.4;                 // to issue a tile, and for each of its accumulators
constexpr double kLoad = 4.2, kProduct = 5.8;                    // in each step: for a pixel, and for an accumulator
constexpr double kStart = 260, kWait = 560, kIssueShare = 0.74;  // latency: once, for each wait for D, and of issuing
constexpr double kRead = 4e-4, kReread = 9e-5;                   // for each value of D: once, and in each slice
constexpr double kWeights = 5.8;                                 // for each tile of the weights that a block loads
constexpr double kExchange = 20, kRaggedEnd = 7.2;               // for an accumulator handed on; for a pixel's step
}  // namespace narrow

// Training, results on the wide side: fused/slice_plan.cpp. Fitted; to which layers is not recorded.
namespace slice {
constexpr int kRow = 6, kRowAndWarp = 4;  // for each row, and for each row and warp of a scheduler
constexpr int kWarp = 192;                // for loading a warp's weights and writing its part of their gradient
}  // namespace slice

// Training, results on the narrow side: fused/row_plan.cu. How these values were found is not recorded.
namespace row {
constexpr int kChunkOverhead = 32, kMostChunk = 192;  // in channels
constexpr int kBusyWarps = 12, kMostSplits = 4;       // warps that fill a multiprocessor, and that share a row
constexpr int kFewWarps = 3, kTilesIfFew = 4;         // with fewer warps a multiprocessor, blocks take fewer columns
}  // namespace row

// Training, depthwise: fused/depthwise_plan.cpp.
namespace depthwise {
// Timed: the variants for large tensors win from about 128 MB, on a card with 50 MB of L2.
constexpr int kLargeMegabytes = 128, kL2Megabytes = 50;
// The shortest range forward: in steps, and as a multiple of the steps that it repeats. Their origin is not recorded.
constexpr int kFewestSteps = 8, kStepsPerRepeated = 3;
}  // namespace depthwise

}  // namespace effnet::kernels::cuda::tuning
