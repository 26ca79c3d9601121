#include "effnet/models/backbones/registry.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/backbones/efficientnet.h"
#include "effnet/models/backbones/inception.h"
#include "effnet/models/backbones/resnet.h"
#include "effnet/models/backbones/small_cnn.h"

namespace effnet {
namespace {

// Weights from TensorFlow need its padding and its epsilon.
KnownBackbone family_row(std::string name, const Family& family, const Scaling& scaling, bool from_tensorflow) {
  const Padding padding = from_tensorflow ? Padding::same : Padding::symmetric;
  const double epsilon = from_tensorflow ? 1e-3 : 1e-5;
  const auto make = [=](const Architecture& architecture) {
    return std::make_shared<EfficientNet>(
        EfficientNet::Options{.width = architecture.width.value_or(scaling.width),
                              .depth = architecture.depth.value_or(scaling.depth),
                              .padding = padding,
                              .epsilon = static_cast<float>(architecture.epsilon.value_or(epsilon)),
                              .stochastic_depth = architecture.stochastic_depth,
                              .family = family});
  };
  return {.name = std::move(name),
          .size = scaling.size,
          .width = scaling.width,
          .depth = scaling.depth,
          .dropout = scaling.dropout,
          .make = make,
          .family = family};
}

KnownBackbone resnet_row(const std::string& name, const char* tag, ResNet::Options options, const char* signature) {
  const auto make = [=](const Architecture& architecture) {
    const auto epsilon = static_cast<float>(architecture.epsilon.value_or(options.epsilon));
    return std::make_shared<ResNet>(ResNet::Options{options.blocks, options.bottleneck, epsilon});
  };
  return {.name = name,
          .weights = fmt::format("timm/{}.{}", name, tag),
          .size = 224,
          .crop_fraction = 0.95,
          .make = make,
          .classifier = "fc",
          .signature = signature};
}

// For a backbone whose only setting is batch norm's epsilon.
template <class Network>
std::shared_ptr<Backbone> make_fixed(const Architecture& architecture) {
  if (!architecture.epsilon) return std::make_shared<Network>();
  return std::make_shared<Network>(static_cast<float>(*architecture.epsilon));
}

std::vector<KnownBackbone> other_backbones() {
  return {resnet_row("resnet18", "a1_in1k", kResNet18, "layer4.1.conv2.weight"),
          resnet_row("resnet50", "a1_in1k", kResNet50, "layer4.2.conv3.weight"),
          resnet_row("resnet101", "a1h_in1k", kResNet101, "layer3.22.conv3.weight"),
          {.name = "inception_v3",
           .weights = "timm/inception_v3.tv_in1k",
           .size = 299,
           .crop_fraction = 0.875,
           .make = make_fixed<InceptionV3>,
           .signed_pixels = true,
           .classifier = "fc",
           .signature = "Mixed_7c.branch1x1.conv.weight"},
          {.name = "inception_resnet_v2",
           .weights = "timm/inception_resnet_v2.tf_in1k",
           .size = 299,
           .crop_fraction = 0.8975,
           .make = make_fixed<InceptionResNetV2>,
           .signed_pixels = true,
           .classifier = "classif",
           .signature = "conv2d_7b.conv.weight"},
          {.name = "small_cnn", .size = 224, .make = make_fixed<SmallCnn>, .from_scratch = true}};
}

// Weights that timm has published, or with a null tag only the size at which it makes the network.
struct Published {
  const char* tag;
  int size;
  double crop_fraction = 0.875;
  bool signed_pixels = false;
  Interpolation interpolation = Interpolation::bicubic;
};

KnownBackbone published_row(const std::string& name, const Family& family, const Scaling& scaling,
                            const Published& published) {
  KnownBackbone row = family_row(name, family, scaling, name.starts_with("tf_"));
  if (published.tag != nullptr) row.weights = fmt::format("timm/{}.{}", name, published.tag);
  row.size = published.size;
  row.crop_fraction = published.crop_fraction;
  row.signed_pixels = published.signed_pixels;
  row.interpolation = published.interpolation;
  return row;
}

// TensorFlow's evaluation crops 32 pixels away at any size.
double tensorflow_crop(int size) { return std::round(1000.0 * size / (size + 32)) / 1000; }

std::deque<KnownBackbone> list_backbones() {
  std::deque<KnownBackbone> rows;
  // The members of a series are numbered from 0, and scaled as the B of their number is.
  const auto add_series = [&](const char* prefix, const Family& family, const std::vector<Published>& members) {
    for (size_t b = 0; b < members.size(); ++b) {
      rows.push_back(published_row(fmt::format("{}{}", prefix, b), family, kEfficientNets.at(b), members[b]));
    }
  };
  const auto at_papers_sizes = [](const char* tag, size_t count, bool signed_pixels) {
    std::vector<Published> members;
    for (const Scaling& b : std::span(kEfficientNets).first(count))
      members.push_back({tag, b.size, tensorflow_crop(b.size), signed_pixels});
    return members;
  };
  // Those that were trained in PyTorch mostly have another size than the paper's.
  add_series("efficientnet_b", efficientnet_family(),
             {{"ra_in1k", 224},
              {"ft_in1k", 224},
              {"ra_in1k", 256},
              {"ra2_in1k", 288},
              {"ra2_in1k", 320},
              {"sw_in12k_ft_in1k", 448},
              {nullptr, 528},
              {nullptr, 600}});
  add_series("tf_efficientnet_b", efficientnet_family(), at_papers_sizes("ns_jft_in1k", 8, false));

  add_series("efficientnet_lite", lite_family(),
             {{"ra_in1k", 224}, {nullptr, 240}, {nullptr, 260}, {nullptr, 300}, {nullptr, 380}});
  std::vector<Published> lite = at_papers_sizes("in1k", 5, true);
  lite[3].interpolation = lite[4].interpolation = Interpolation::bilinear;
  lite[4].crop_fraction = 0.92;
  add_series("tf_efficientnet_lite", lite_family(), lite);

  // V2 trains on smaller images than it is tested on, and these are the sizes of its training.
  add_series("tf_efficientnetv2_b", v2_base_family(),
             {{"in1k", 192, 0.875}, {"in1k", 192, 0.882}, {"in1k", 208, 0.89}, {"in1k", 240, 0.904}});
  const auto add_v2 = [&](const std::string& name, const Family& family, int size, float dropout) {
    rows.push_back(published_row(name, family, {.dropout = dropout}, {nullptr, size, 1}));
    rows.push_back(published_row("tf_" + name, family, {.dropout = dropout}, {"in21k_ft_in1k", size, 1, true}));
  };
  add_v2("efficientnetv2_s", v2_small_family(), 300, 0.2F);
  add_v2("efficientnetv2_m", v2_medium_family(), 384, 0.3F);
  add_v2("efficientnetv2_l", v2_large_family(), 384, 0.4F);

  for (const KnownBackbone& row : other_backbones()) rows.push_back(row);
  return rows;
}

std::pair<double, double> multipliers_of(const Architecture& architecture) {
  const KnownBackbone& known = known_backbone(architecture.backbone);
  return {architecture.width.value_or(known.width), architecture.depth.value_or(known.depth)};
}

// A deque, so that a new row leaves the others where they are.
std::deque<KnownBackbone>& backbone_rows() {
  static std::deque<KnownBackbone> rows = list_backbones();
  return rows;
}

}  // namespace

const std::deque<KnownBackbone>& known_backbones() { return backbone_rows(); }

void add_family(const std::string& name, const Family& family) {
  if (name.empty() || find_backbone(name) != nullptr)
    throw UsageError(fmt::format("add_family: \"{}\" is empty or already names a backbone. Choose another name", name));
  backbone_rows().emplace_back(family_row(name, family, {}, /*from_tensorflow=*/false)).from_scratch = true;
}

const KnownBackbone* find_backbone(std::string_view name) {
  const std::deque<KnownBackbone>& rows = known_backbones();
  const auto found = std::find_if(rows.begin(), rows.end(), [&](const KnownBackbone& row) { return row.name == name; });
  return found == rows.end() ? nullptr : &*found;
}

const KnownBackbone& known_backbone(std::string_view name) {
  if (const KnownBackbone* known = find_backbone(name)) return *known;
  std::string names;
  for (const KnownBackbone& row : known_backbones()) names += (names.empty() ? "" : ", ") + row.name;
  throw UsageError(fmt::format("effnet has no model {:.100} (its models: {})", name, names));
}

bool same_backbone_tensors(const Architecture& a, const Architecture& b) {
  const std::optional<Family>&one = known_backbone(a.backbone).family, &other = known_backbone(b.backbone).family;
  return (one ? one == other : a.backbone == b.backbone) && multipliers_of(a) == multipliers_of(b);
}

std::string backbone_title(const Architecture& architecture) {
  if (!architecture.width && !architecture.depth) return architecture.backbone;
  const auto [width, depth] = multipliers_of(architecture);
  return fmt::format("{} at width {:g} and depth {:g}", architecture.backbone, width, depth);
}

}  // namespace effnet
