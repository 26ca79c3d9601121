#include <fmt/core.h>

#include <charconv>
#include <map>
#include <set>
#include <sstream>

#include "effnet/apps/bench/cases.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/models/classifier.h"

namespace effnet::bench {
namespace {

Workload::Block parse_block(const std::string& text) {
  std::map<std::string, int> keys{{"size", 0}, {"in", 0}, {"expansion", 6}, {"out", 0}, {"kernel", 3}, {"stride", 1}};
  const auto refusal = [&](const std::string& why) {
    return UsageError(
        fmt::format("--block {}: {}. Write it like size=28,in=40,expansion=6,out=80,kernel=3,stride=2", text, why));
  };
  constexpr int kLargest = 16384;
  std::set<std::string> given;
  std::istringstream items(text);
  for (std::string item; std::getline(items >> std::ws, item, ',');) {
    const std::string key = item.substr(0, item.find('='));
    if (!keys.contains(key) || key == item) throw refusal(item + " is not a setting of a block");
    if (!given.insert(key).second) throw refusal(key + " is given twice");
    int& value = keys[key];
    const char* end = item.data() + item.size();
    const auto parsed = std::from_chars(item.data() + key.size() + 1, end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || value < 1 || value > kLargest) {
      throw refusal(fmt::format("{} must be a whole number from 1 to {}", key, kLargest));
    }
  }
  if (keys["size"] == 0 || keys["in"] == 0) throw refusal("it needs size and in");
  if (keys["kernel"] % 2 == 0 || keys["kernel"] > 31) throw refusal("kernel must be odd, and at most 31");
  if (keys["in"] * keys["expansion"] > kLargest) throw refusal(fmt::format("it expands to over {} channels", kLargest));
  return {{keys["in"], keys["out"] > 0 ? keys["out"] : keys["in"], keys["expansion"], keys["kernel"], keys["stride"]},
          keys["size"]};
}

}  // namespace

DType type_named(const std::string& name) {
  for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
    if (to_string(type) == name) return type;
  }
  throw UsageError("--type must be f32, bf16 or f16, not " + name);
}

Workload workload_of(const Architecture& architecture, int batch) {
  if (known_backbone(architecture.backbone).family != efficientnet_family()) {
    throw UsageError(
        fmt::format("the kernel benchmarks take the shapes of the first EfficientNets, and {} is not one. To see its "
                    "kernels, use `effnet bench step --profile`",
                    architecture.backbone));
  }
  const SkipInitialization only_shapes;
  Classifier network(architecture);
  Workload workload{.name = backbone_title(architecture),
                    .batch = batch,
                    .image_size = network.architecture().size,
                    .head_channels = network.backbone().channels(),
                    .parameters = network.parameter_count()};
  int size = kernels::ceil_div(workload.image_size, 2);  // after the stem
  for (const MBConv* block : network.find_all<MBConv>()) {
    workload.blocks.push_back({block->options(), size});
    size = kernels::ceil_div(size, block->options().stride);
  }
  return workload;
}

Workload workload_of_blocks(const std::vector<std::string>& blocks, int batch) {
  const SkipInitialization only_shapes;
  Workload workload{.name = "the given blocks", .batch = batch};
  for (const std::string& text : blocks) {
    workload.parameters += MBConv(workload.blocks.emplace_back(parse_block(text)).options).parameter_count();
  }
  return workload;
}

}  // namespace effnet::bench
