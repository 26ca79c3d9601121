#include "effnet/tests/kernels/cases/trial.h"

#include <algorithm>
#include <cstring>

#include "effnet/kernels/reference/reference.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

constexpr size_t kGuardBytes = 256;
constexpr char kPoison = -1;  // NaN in every floating-point type

std::vector<char> encode(const std::vector<float>& values, DType type) {
  std::vector<char> bytes(values.size() * size_of(type));
  reference::Plain().convert({values.data()}, {bytes.data(), type}, static_cast<int64_t>(values.size()));
  return bytes;
}

std::vector<float> decode(const std::vector<char>& bytes, DType type) {
  std::vector<float> values(bytes.size() / size_of(type));
  reference::Plain().convert({bytes.data(), type}, {values.data()}, static_cast<int64_t>(values.size()));
  return values;
}

std::vector<float> rounded(const std::vector<float>& values, DType type) { return decode(encode(values, type), type); }

}  // namespace

Trial::Trial(Backend& backend, Backend& tested) : backend_(backend), tested_(tested) { expect_precision(Role::plain); }

Trial::~Trial() {
  for (const Buffer& buffer : buffers_) backend_.release(buffer.base);
}

DType Trial::type_of(Backend& backend, Role role) {
  switch (role) {
    case Role::plain: return DType::f32;
    case Role::training: return backend.fused() != nullptr ? backend.fused()->activation_type() : DType::f32;
    case Role::stem: return backend.fused() != nullptr ? backend.fused()->stem_type() : DType::f32;
    case Role::inference: return backend.folded() != nullptr ? backend.folded()->activation_type() : DType::f32;
  }
  return DType::f32;
}

// One rounding to bf16 is a relative error of up to 2^-8, and 0.43 of that on average. A pass rounds its operand and
// its result, and sums may cancel, so it is allowed two whole roundings; likewise 2^-11 for f16. In fp32 it is the
// approximate exp and sums of thousands of terms that count.
void Trial::expect_precision(Role role, double slack) {
  const DType type = type_of(tested_, role);
  tolerance_ = slack * (type == DType::f32 ? 1e-5 : 2 * (type == DType::bf16 ? 0x1p-8 : 0x1p-11));
}

std::vector<float> Trial::normal(int64_t count, float deviation, float mean) {
  std::vector<float> values(count);
  for (float& value : values) value = mean + deviation * static_cast<float>(random_.normal());
  return values;
}

std::vector<float> Trial::uniform(int64_t count, float low, float high) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random_.uniform(low, high));
  return values;
}

void* Trial::place(const std::string& name, DType type, const void* bytes, size_t size, Use use) {
  std::vector<char> initial(size + 2 * kGuardBytes, kPoison);
  if (bytes != nullptr) std::memcpy(&initial[kGuardBytes], bytes, size);
  char* base = static_cast<char*>(backend_.allocate(initial.size()));
  backend_.upload(base, initial.data(), initial.size());
  buffers_.push_back({base, std::move(initial), use});
  if (use == Use::output) {
    watched_.push_back({name, {base + kGuardBytes, type}, static_cast<int64_t>(size / size_of(type)), tolerance_});
  }
  return base + kGuardBytes;
}

View Trial::input(Role role, const std::vector<float>& values) {
  return input(type_of(backend_, role), rounded(values, type_of(tested_, role)));
}

View Trial::input(DType type, const std::vector<float>& values) { return {input(encode(values, type)), type}; }

View Trial::output(const std::string& name, DType type, int64_t count) {
  return {place(name, type, nullptr, count * size_of(type), Use::output), type};
}

float* Trial::updated(const std::string& name, const std::vector<float>& values) {
  return updated(name, DType::f32, values).as<float>();
}

View Trial::updated(const std::string& name, DType type, const std::vector<float>& values) {
  const std::vector<char> bytes = encode(values, type);
  return {place(name, type, bytes.data(), bytes.size(), Use::output), type};
}

void Trial::watch(const std::string& name, const float* at, int64_t count) {
  watched_.push_back({name, {at}, count, tolerance_});
}

Weight Trial::weight(const std::string& name, std::vector<float> values, bool with_grad) {
  values = rounded(values, type_of(tested_, Role::training));
  Weight weight{input(values), input(Role::training, values).data};
  if (with_grad) weight.grad = updated(name + " gradient", normal(static_cast<int64_t>(values.size()), 0.1F));
  return weight;
}

Norm Trial::fresh_norm(const std::string& name, int channels, bool use_batch) {
  Norm norm{.channels = channels, .use_batch = use_batch, .momentum = 0.25F, .epsilon = 1e-3F};
  norm.gamma = input(uniform(channels, 0.5F, 1.5F));
  norm.beta = input(normal(channels, 0.5F));
  norm.running_mean = updated(name + " running mean", normal(channels, 0.5F));
  norm.running_variance = updated(name + " running variance", uniform(channels, 0.5F, 1.5F));
  norm.constants = state(std::vector<float>(Norm::kRows * channels, NAN));
  watch(name + " scale", norm.scale(), channels);
  watch(name + " shift", norm.shift(), channels);
  watch(name + " mean and inverse deviation", norm.mean(), 2 * channels);
  return norm;
}

Norm Trial::norm_with_constants(int channels, Use use) {
  std::vector<float> constants(Norm::kRows * channels), gamma = uniform(channels, 0.5F, 1.5F),
                                                        beta = normal(channels, 0.5F);
  std::vector<float> mean = normal(channels, 0.3F), variance = uniform(channels, 0.5F, 1.5F);
  Norm norm{.channels = channels,
            .gamma = gamma.data(),
            .beta = beta.data(),
            .running_mean = mean.data(),
            .running_variance = variance.data(),
            .constants = constants.data()};
  for (int c = 0; c < channels; ++c) {
    settle_forward(norm, c, {});
    norm.via_variance()[c] = use == Use::input ? 0.2F * static_cast<float>(random_.normal()) : NAN;
    norm.via_mean()[c] = use == Use::input ? 0.2F * static_cast<float>(random_.normal()) : NAN;
  }
  return {.channels = channels,
          .use_batch = true,
          .gamma = input(gamma),
          .beta = input(beta),
          .running_mean = input(mean),
          .running_variance = input(variance),
          .constants = use == Use::input ? input(constants) : state(constants)};
}

Norm Trial::settled_norm(int channels) { return norm_with_constants(channels, Use::input); }

Norm Trial::norm_for_gradient(const std::string& name, int channels, bool use_batch, bool with_grad) {
  Norm norm = norm_with_constants(channels, Use::state);
  norm.use_batch = use_batch;
  if (with_grad) {
    norm.gamma_grad = updated(name + " gamma gradient", normal(channels));
    norm.beta_grad = updated(name + " beta gradient", normal(channels));
  }
  watch(name + " via_variance and via_mean", norm.via_variance(), 2 * channels);
  return norm;
}

std::vector<Result> Trial::finish() {
  if (backend_.fused() != nullptr) backend_.fused()->finish_gradients();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = buffers_[i];
    std::vector<char> now(buffer.initial.size());
    backend_.download(now.data(), buffer.base, now.size());
    const bool guards_hold = std::equal(now.begin(), now.begin() + kGuardBytes, buffer.initial.begin()) &&
                             std::equal(now.end() - kGuardBytes, now.end(), buffer.initial.begin());
    CHECK_MESSAGE(guards_hold, "a write outside buffer ", i);
    const bool kept = buffer.use != Use::input || now == buffer.initial;
    CHECK_MESSAGE(kept, "a write to an input, buffer ", i);
  }
  std::vector<Result> results;
  for (const Watched& output : watched_) {
    std::vector<char> bytes(output.count * size_of(output.view.dtype));
    backend_.download(bytes.data(), output.view.data, bytes.size());
    results.push_back({output.name, decode(bytes, output.view.dtype), output.tolerance});
  }
  return results;
}

}  // namespace effnet::testing
