#include "effnet/models/backbones/inception.h"

#include <fmt/core.h>

namespace effnet {
namespace {

using inception::Branch;
using inception::Numbering;
using inception::Pooling;

// A line is a branch: its name, and {filters, kernel, stride} for each convolution.
// clang-format off

std::vector<Branch> v3_grid_35(int pooled) {
  return {{"branch1x1",    {{64}}},
          {"branch5x5",    {{48}, {64, 5}}},
          {"branch3x3dbl", {{64}, {96, 3}, {96, 3}}},
          {"branch_pool",  {{pooled}}, Pooling::average_with_padding}};
}

std::vector<Branch> v3_reduction_to_17() {
  return {{"branch3x3",    {{384, 3, 2}}},
          {"branch3x3dbl", {{64}, {96, 3}, {96, 3, 2}}},
          {.pooling = Pooling::max}};
}

std::vector<Branch> v3_grid_17(int n) {
  return {{"branch1x1",    {{192}}},
          {"branch7x7",    {{n}, {n, {1, 7}}, {192, {7, 1}}}},
          {"branch7x7dbl", {{n}, {n, {7, 1}}, {n, {1, 7}}, {n, {7, 1}}, {192, {1, 7}}}},
          {"branch_pool",  {{192}}, Pooling::average_with_padding}};
}

std::vector<Branch> v3_reduction_to_8() {
  return {{"branch3x3",   {{192}, {320, 3, 2}}},
          {"branch7x7x3", {{192}, {192, {1, 7}}, {192, {7, 1}}, {192, 3, 2}}},
          {.pooling = Pooling::max}};
}

std::vector<Branch> v3_grid_8() {
  const std::vector<inception::Filters> across_and_down{{384, {1, 3}}, {384, {3, 1}}};
  return {{"branch1x1",    {{320}}},
          {"branch3x3",    {{384}},           Pooling::none, across_and_down},
          {"branch3x3dbl", {{448}, {384, 3}}, Pooling::none, across_and_down},
          {"branch_pool",  {{192}},           Pooling::average_with_padding}};
}

std::vector<Branch> v2_opening() {
  return {{"branch0", {{96}}},
          {"branch1", {{48}, {64, 5}}},
          {"branch2", {{64}, {96, 3}, {96, 3}}},
          {"branch3", {{64}}, Pooling::average}};
}

std::vector<Branch> v2_grid_35() {
  return {{"branch0", {{32}}},
          {"branch1", {{32}, {32, 3}}},
          {"branch2", {{32}, {48, 3}, {64, 3}}}};
}

std::vector<Branch> v2_reduction_to_17() {
  return {{"branch0", {{384, 3, 2}}},
          {"branch1", {{256}, {256, 3}, {384, 3, 2}}},
          {.pooling = Pooling::max}};
}

std::vector<Branch> v2_grid_17() {
  return {{"branch0", {{192}}},
          {"branch1", {{128}, {160, {1, 7}}, {192, {7, 1}}}}};
}

std::vector<Branch> v2_reduction_to_8() {
  return {{"branch0", {{256}, {384, 3, 2}}},
          {"branch1", {{256}, {288, 3, 2}}},
          {"branch2", {{256}, {288, 3}, {320, 3, 2}}},
          {.pooling = Pooling::max}};
}

std::vector<Branch> v2_grid_8() {
  return {{"branch0", {{192}}},
          {"branch1", {{192}, {224, {1, 3}}, {256, {3, 1}}}}};
}

// clang-format on

}  // namespace

InceptionV3::InceptionV3(float epsilon)
    : Inception({"Conv2d_1a_3x3", "Conv2d_2a_3x3", "Conv2d_2b_3x3", "Conv2d_3b_1x1", "Conv2d_4a_3x3"},
                Numbering::underscore, epsilon) {
  mixed("Mixed_5b", v3_grid_35(32));
  mixed("Mixed_5c", v3_grid_35(64));
  mixed("Mixed_5d", v3_grid_35(64));
  mixed("Mixed_6a", v3_reduction_to_17());
  mixed("Mixed_6b", v3_grid_17(128));
  mixed("Mixed_6c", v3_grid_17(160));
  mixed("Mixed_6d", v3_grid_17(160));
  mixed("Mixed_6e", v3_grid_17(192));
  mixed("Mixed_7a", v3_reduction_to_8());
  mixed("Mixed_7b", v3_grid_8());
  mixed("Mixed_7c", v3_grid_8());
}

InceptionResNetV2::InceptionResNetV2(float epsilon)
    : Inception({"conv2d_1a", "conv2d_2a", "conv2d_2b", "conv2d_3b", "conv2d_4a"}, Numbering::dot, epsilon) {
  mixed("mixed_5b", v2_opening());
  for (int i = 0; i < 10; ++i) residual(fmt::format("repeat.{}", i), v2_grid_35(), 0.17F);
  mixed("mixed_6a", v2_reduction_to_17());
  for (int i = 0; i < 20; ++i) residual(fmt::format("repeat_1.{}", i), v2_grid_17(), 0.10F);
  mixed("mixed_7a", v2_reduction_to_8());
  for (int i = 0; i < 9; ++i) residual(fmt::format("repeat_2.{}", i), v2_grid_8(), 0.20F);
  residual("block8", v2_grid_8(), 1, /*relu=*/false);
  unit("conv2d_7b", {1536});
}

Inception::Inception(const std::vector<std::string>& stem_names, Numbering numbering, float epsilon)
    : numbering_(numbering), epsilon_(epsilon) {
  const auto halve = [](const Tensor& x) { return pool(x, Pooling::max); };
  unit(stem_names.at(0), {32, 3, 2});
  unit(stem_names.at(1), {32, 3});
  unit(stem_names.at(2), {64, 3}, Padding::symmetric);
  layers_->append(Lambda(halve), "pool1");
  unit(stem_names.at(3), {80});
  unit(stem_names.at(4), {192, 3});
  layers_->append(Lambda(halve), "pool2");
}

// One pixel of the last grid needs 75 of the image, since the layers with a stride are not padded. Each more needs 32.
int Inception::map_size(int image_size) const { return image_size < 75 ? 0 : (image_size - 75) / 32 + 1; }

void Inception::unit(const std::string& name, const inception::Filters& filters, Padding padding) {
  layers_->append(ConvNorm({channels_, filters.count, filters.kernel, filters.stride, padding, epsilon_}), name);
  channels_ = filters.count;
}

void Inception::mixed(const std::string& name, const std::vector<Branch>& branches) {
  channels_ = layers_->append(inception::Mixed({channels_, branches, numbering_, epsilon_}), name)->channels();
}

void Inception::residual(const std::string& name, const std::vector<Branch>& branches, float scale, bool relu) {
  layers_->append(inception::Residual({{channels_, branches, numbering_, epsilon_}, scale, relu}), name);
}

}  // namespace effnet
