// When a card gives NaN, the CPU tells whether the weights are to blame or the card is.
#pragma once

#include <string>

#include "effnet/models/classifier.h"

namespace effnet {

// What the CPU makes of a few images with a copy of the network, in the same mode.
class SecondOpinion {
 public:
  // In training mode it also takes the gradient.
  SecondOpinion(Classifier& network, const Tensor& images);

  // Of all that it computed on the way.
  bool is_finite() const;
  // Whether a value came near enough to fp16's limit that it, or a partial sum of it, may have overflowed.
  bool may_overflow() const { return !(largest_ < 8192); }

 private:
  void note(const Tensor& values);

  float largest_ = 0;
};

// For a CardFault. `what` is such as "the logits".
std::string unexplained_nan(Device card, const std::string& what);

}  // namespace effnet
