#include "effnet/apps/study/card/second_opinion.h"

#include <fmt/core.h>

#include <cmath>

#include "effnet/apps/study/card/specimen.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/ops/loss.h"

namespace effnet {

SecondOpinion::SecondOpinion(Classifier& network, const Tensor& images) {
  const std::unique_ptr<Classifier> copy = copy_of(network, Device::cpu());
  copy->train(network.is_training());
  const std::vector<BatchNorm*> norms = network.find_all<BatchNorm>(), copied_norms = copy->find_all<BatchNorm>();
  for (size_t i = 0; i < norms.size(); ++i) copied_norms[i]->freeze_statistics(!norms[i]->uses_batch());

  const Fusion every_layer(Device::cpu(), false);
  const Watch watch([&](Module& /*module*/, const Tensor& /*input*/, const Tensor& output) { note(output); });
  const Tensor logits = (*copy)(images.to(Device::cpu()));
  if (!network.is_training()) return;
  cross_entropy(logits, Tensor::labels(std::vector<int32_t>(images.size(0)))).backward();
  for (const Tensor& parameter : copy->parameters()) note(parameter.grad_buffer());
}

void SecondOpinion::note(const Tensor& values) {
  for (const float value : values.values())
    largest_ = std::isnan(value) ? INFINITY : std::max(largest_, std::fabs(value));
}

bool SecondOpinion::is_finite() const { return std::isfinite(largest_); }

std::string unexplained_nan(Device card, const std::string& what) {
  return fmt::format(
      "on the {}, {} came out as NaN or infinite, but the CPU computes ordinary numbers from the same weights. So the "
      "fault lies with the card, its driver or effnet's kernels. Please report what `effnet check` prints, and "
      "meanwhile pass {}--device cpu",
      card.description(), what, card.fuses() ? "--no-fuse or " : "");
}

}  // namespace effnet
