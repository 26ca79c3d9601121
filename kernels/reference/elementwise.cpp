// The kernels that treat each element, or each row, by itself.
#include <algorithm>

#include "effnet/kernels/half.h"
#include "effnet/kernels/reference/reference.h"

namespace effnet::kernels::reference {
namespace {

float load(ConstView x, int64_t i) {
  switch (x.dtype) {
    case DType::f32: return x.as<float>()[i];
    case DType::bf16: return from_bf16(x.as<uint16_t>()[i]);
    case DType::f16: return from_f16(x.as<uint16_t>()[i]);
    case DType::i32: return static_cast<float>(x.as<int32_t>()[i]);
    case DType::u8: return x.as<uint8_t>()[i];
  }
  return 0;
}

void store(View y, int64_t i, float value) {
  if (y.dtype == DType::f32) {
    y.as<float>()[i] = value;
  } else {
    y.as<uint16_t>()[i] = y.dtype == DType::bf16 ? to_bf16(value) : to_f16(value);
  }
}

}  // namespace

void Plain::fill(float* y, int64_t count, float value) { std::fill_n(y, count, value); }

void Plain::convert(ConstView x, View y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) store(y, i, load(x, i));
}

void Plain::accumulate(ConstView x, View y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) store(y, i, load(y, i) + load(x, i));
}

void Plain::affine(const float* x, float* y, int64_t count, float scale, float shift) {
  for (int64_t i = 0; i < count; ++i) y[i] = scale * x[i] + shift;
}

void Plain::unary(Unary op, const float* x, float* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = evaluate(op, x[i]);
}

void Plain::unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) {
  for (int64_t i = 0; i < count; ++i) x_grad[i] = y_grad[i] * slope(op, x[i]);
}

void Plain::binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) {
  for (int64_t i = 0, count = walk.count(); i < count; ++i) {
    const Walk::Offsets at = walk.offsets(i);
    store(y, i, evaluate(op, load(a, at.first), load(b, at.second)));
  }
}

void Plain::rearrange(const Walk& walk, ConstView x, View y) {
  for (int64_t i = 0, count = walk.count(); i < count; ++i) {
    const Walk::Offsets at = walk.offsets(i);
    store(y, at.second, load(x, at.first));
  }
}

void Plain::reduce(const Reduce& args) {
  for (int64_t outer = 0; outer < args.outer; ++outer) {
    for (int64_t inner = 0; inner < args.inner; ++inner) {
      double sum = 0;
      float largest = -INFINITY;
      for (int64_t l = 0; l < args.length; ++l) {
        const float x = load(args.x, (outer * args.length + l) * args.inner + inner);
        sum += x;
        largest = larger(largest, x);
      }
      args.y[outer * args.inner + inner] = args.op == Reduction::sum ? static_cast<float>(sum) : largest;
    }
  }
}

void Plain::softmax(const float* x, float* y, int64_t rows, int columns) {
  for (int64_t row = 0; row < rows; ++row) softmax_row(x + row * columns, y + row * columns, columns, OneLane{});
}

void Plain::loss(const Loss& args) {
  double total_weight = 0, loss = 0;
  for (int row = 0; row < args.rows; ++row) total_weight += args.row_weight(row);
  for (int row = 0; row < args.rows; ++row) loss += loss_of_row(args, row, static_cast<float>(total_weight), OneLane{});
  *args.loss = static_cast<float>(loss);
}

void Plain::dropout_mask(Draw draw, float rate, float* mask, int64_t count) {
  const uint64_t key = key_of(draw);
  for (int64_t i = 0; i < count; ++i) mask[i] = dropout_factor(key, i, rate);
}

void Plain::augment(const Augment& args) {
  for (int n = 0; n < args.batch; ++n) {
    for (int row = 0; row < args.height; ++row) {
      for (int column = 0; column < args.width; ++column) augment_pixel(args, args.transforms[n], n, row, column);
    }
  }
}

void Plain::update(const Update& args) {
  double sum_of_squares = 0;
  for (int64_t i = 0; i < args.count; ++i) sum_of_squares += double{args.gradients[i]} * args.gradients[i];
  begin_update(args.rule, *args.state, sum_of_squares);
  if (is_refused(*args.state)) return;
  float unused = 0;
  with_rule(args.rule.kind, [&]<class Rule>(Rule rule) {
    for (int64_t i = 0; i < args.count; ++i) {
      const UpdateStep step = args.step_at(i);
      rule(step, args.gradients[i] * step.gradient_scale, args.weights[i], args.first[i],
           Rule::kHasSecond ? args.second[i] : unused);
    }
  });
}

}  // namespace effnet::kernels::reference
