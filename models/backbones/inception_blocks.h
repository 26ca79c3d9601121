// The blocks of Inception networks. Instead of choosing one size of filter, a block tries several side by side and
// joins their channels. A 1 x 1 convolution first makes each branch narrow, and large filters are factored into
// cheaper ones: 5 x 5 into two of 3 x 3, and 7 x 7 into 1 x 7 and 7 x 1.
#pragma once

#include "effnet/layers/conv_norm.h"

namespace effnet::inception {

// A convolution with batch norm and ReLU. It keeps the image's size, unless it has a stride: then it is not padded.
struct Filters {
  int count;
  KernelSize kernel = 1;
  int stride = 1;
};

// Over 3 x 3 pixels. The averages keep the image's size; max has stride 2 and no padding.
enum class Pooling : uint8_t { none, average, average_with_padding, max };

Tensor pool(const Tensor& x, Pooling pooling);

struct Branch {
  std::string name;
  std::vector<Filters> path;        // one after another
  Pooling pooling = Pooling::none;  // before the path
  std::vector<Filters> fork;        // after it, side by side
};

// How timm names the second layer of a branch: branch5x5_2 in Inception-v3, and branch1.1 in Inception-ResNet-v2.
enum class Numbering : uint8_t { underscore, dot };

// y = all branches of x, joined
class Mixed : public Module {
 public:
  struct Options {
    int in;
    std::vector<Branch> branches;
    Numbering numbering;
    float epsilon;
  };

  explicit Mixed(const Options& options);
  Tensor forward(const Tensor& x) override;
  int channels() const { return channels_; }

 private:
  struct Layers {
    Pooling pooling;
    std::vector<Child<ConvNorm>> path, fork;
  };

  int channels_ = 0;
  std::vector<Layers> branches_;
};

// y = ReLU(x + scale conv(mixed(x))), where a 1 x 1 convolution restores x's channels. Without the scale, networks as
// wide as these die early in training.
class Residual : public Module {
 public:
  struct Options {
    Mixed::Options mixed;
    float scale;
    bool relu = true;
  };

  explicit Residual(const Options& options);
  Tensor forward(const Tensor& x) override;

 private:
  Child<Mixed> mixed_;
  Child<ConvNorm> restore_;
};

}  // namespace effnet::inception
