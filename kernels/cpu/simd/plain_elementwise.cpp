// The plain kernels that touch each number once or twice. Memory sets their speed, so all they need is threads, and
// vectors enough to keep up with it.
#include <numeric>

#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kElementsPerTask = 32 * 1024;

// Calls visit(index, lanes) for each vector of a flat array, on all threads.
template <class Visit>
void for_each_element(int64_t count, Workspace& workspace, const Visit& visit) {
  workspace.for_each_range(count, kElementsPerTask, [&](Range part) {
    const Visit local = visit;  // stores cannot alias a copy, so its captures stay in registers
    for_each_vector(part, local);
  });
}

HWY_INLINE Vector larger(Vector a, Vector b) { return IfThenElse(Or(a > b, IsNaN(a)), a, b); }

template <Binary kOp>
HWY_INLINE Vector combine(Vector a, Vector b) {
  if constexpr (kOp == Binary::add) return a + b;
  if constexpr (kOp == Binary::subtract) return a - b;
  if constexpr (kOp == Binary::multiply) return a * b;
  if constexpr (kOp == Binary::divide) return a / b;
  if constexpr (kOp == Binary::max) return larger(a, b);
  return IfThenElseZero(a == b, splat(1));
}

// Calls visit(index, its offsets, length) for runs along the walk's last axis, on all threads.
void for_each_run(const Walk& walk, Workspace& workspace, Callback<void(int64_t, Walk::Offsets, int64_t)> visit) {
  const int last = walk.rank - 1, before = std::max(last - 1, 0);
  const int64_t length = walk.size[last];
  workspace.for_each_range(walk.count(), kElementsPerTask, [&](Range part) {
    // Walk::offsets() divides, so it is asked only at the ends of the last two axes.
    Walk::Offsets start{};
    int64_t rows_left = 0;
    for_each_sample(part, length, [&](int64_t row, Range run) {
      if (rows_left-- > 0) {
        start = {start.first + walk.first_stride[before], start.second + walk.second_stride[before]};
      } else {
        start = walk.offsets(row * length);
        rows_left = walk.size[before] - 1 - row % walk.size[before];
      }
      const int64_t skipped = run.begin - row * length;
      visit(run.begin,
            {start.first + skipped * walk.first_stride[last], start.second + skipped * walk.second_stride[last]},
            run.size());
    });
  });
}

template <Binary kOp>
void combine_all(const Walk& walk, ConstView all_a, ConstView all_b, View all_y, Workspace& workspace) {
  const int64_t a_step = walk.first_stride[walk.rank - 1], b_step = walk.second_stride[walk.rank - 1];
  for_each_run(walk, workspace, [&](int64_t index, Walk::Offsets at, int64_t length) {
    const float *a = all_a.as<float>() + at.first, *b = all_b.as<float>() + at.second;
    float* y = all_y.as<float>() + index;
    if ((a_step | b_step) != 1) {
      for (int64_t i = 0; i < length; ++i) y[i] = evaluate(kOp, a[i * a_step], b[i * b_step]);
      return;
    }
    for_each_vector({0, length}, [=](int64_t i, auto lanes) {
      const Vector first = a_step == 1 ? lanes.load(a + i) : splat(*a);
      lanes.store(combine<kOp>(first, b_step == 1 ? lanes.load(b + i) : splat(*b)), y + i);
    });
  });
}

// y[column] = the sum or the largest of the rows. Sums are taken in short blocks, which keeps their rounding small.
template <Binary kOp>
void reduce_rows(Input x, int64_t rows, Range columns, float* y) {
  constexpr int64_t kBlock = 16;
  for (int64_t first = 0; first < rows; first += kBlock) {
    for_each_vector(columns, [=](int64_t c, auto lanes) {
      const Column values{x.from(first, c), lanes};
      Vector total = values[0];
      for (int64_t row = 1; row < std::min(kBlock, rows - first); ++row) total = combine<kOp>(total, values[row]);
      lanes.store(first == 0 ? total : combine<kOp>(lanes.load(y + c), total), y + c);
    });
  }
}

// A long axis is cut into chunks, whose results are then reduced in the same way.
template <Binary kOp>
void reduce_all(const Reduce& args, Workspace& workspace) {
  constexpr int64_t kLongest = 1024, kColumnsPerTask = 1024;
  const Split chunks{{0, args.length}, kLongest}, groups{{0, args.inner}, kColumnsPerTask};
  Scratch scratch(workspace);
  float* y = chunks.count() == 1 ? args.y : scratch.take(args.outer * chunks.count() * args.inner);
  const int64_t piece_size = std::min(args.length, kLongest) * std::min(args.inner, kColumnsPerTask);
  const int64_t pieces = args.outer * chunks.count() * groups.count();
  workspace.for_each_range(pieces, ceil_div(kElementsPerTask, piece_size), [&](Range some) {
    for (int64_t piece = some.begin; piece < some.end; ++piece) {
      const int64_t result = piece / groups.count();
      const Range rows = chunks[result % chunks.count()];
      const Input x = Input{args.x.as<float>(), args.inner}.from(result / chunks.count() * args.length + rows.begin);
      if (args.inner > 1) {
        reduce_rows<kOp>(x, rows.size(), groups[piece % groups.count()], y + result * args.inner);
        continue;
      }
      double total = x.data[0];
      for (int64_t i = 1; i < rows.size(); ++i) {
        total = kOp == Binary::add ? total + x.data[i] : kernels::larger(total, x.data[i]);
      }
      y[result] = static_cast<float>(total);
    }
  });
  if (chunks.count() > 1) reduce_all<kOp>({args.op, args.outer, chunks.count(), args.inner, {y}, args.y}, workspace);
}

// The compiler turns the scalar rule into vector code.
template <class Rule>
void update_range(const Update& args, Range part) {
  const float* gradients = args.gradients;
  float *weights = args.weights, *first = args.first, *second = args.second;
  for (int64_t run = part.begin; run < part.end; run += Update::kRun) {
    const UpdateStep step = args.step_at(run);
#pragma omp simd
    for (int64_t i = run; i < run + Update::kRun; ++i) {
      float weight = weights[i], average = first[i], square = Rule::kHasSecond ? second[i] : 0;
      Rule()(step, gradients[i] * step.gradient_scale, weight, average, square);
      weights[i] = weight;
      first[i] = average;
      if constexpr (Rule::kHasSecond) second[i] = square;
    }
  }
}

double sum_of_squares(const float* x, int64_t count, Workspace& workspace) {
  const Split parts{{0, count}, kElementsPerTask};
  Scratch scratch(workspace);
  auto* sums = scratch.take<double>(parts.count());
  workspace.for_each(parts.count(), [&](int64_t index, Workspace& /*own*/) {
    const Range part = parts[index];
    // In fp64, where no square overflows. The count is a multiple of 16.
    const hn::CappedTag<double, 4> doubles;
    const hn::Rebind<float, decltype(doubles)> floats;
    constexpr int64_t kChains = 4, kStep = hn::MaxLanes(hn::CappedTag<double, 4>{});
    hn::Vec<decltype(doubles)> chains[kChains] = {Zero(doubles), Zero(doubles), Zero(doubles), Zero(doubles)};
    for (int64_t i = part.begin; i < part.end; i += kChains * kStep) {
      EFFNET_UNROLL
      for (int chain = 0; chain < kChains; ++chain) {
        const auto value = PromoteTo(doubles, LoadU(floats, x + i + chain * kStep));
        chains[chain] = MulAdd(value, value, chains[chain]);
      }
    }
    sums[index] = GetLane(SumOfLanes(doubles, (chains[0] + chains[1]) + (chains[2] + chains[3])));
  });
  return std::accumulate(sums, sums + parts.count(), 0.0);
}

}  // namespace

void Plain::fill(float* y, int64_t count, float value) {
  workspace_.for_each_range(count, kElementsPerTask, [=](Range part) {
    for_each_vector(part, [=](int64_t i, auto lanes) { lanes.store(splat(value), y + i); });
  });
}

void Plain::accumulate(ConstView x, View y, int64_t count) {
  if (y.dtype != DType::f32) return reference::Plain::accumulate(x, y, count);
  workspace_.for_each_range(count, kElementsPerTask, [&](Range part) {
    add_scaled(1, x.as<float>() + part.begin, y.as<float>() + part.begin, part.size());
  });
}

void Plain::affine(const float* x, float* y, int64_t count, float scale, float shift) {
  for_each_element(count, workspace_, [=](int64_t i, auto lanes) {
    lanes.store(MulAdd(splat(scale), lanes.load(x + i), splat(shift)), y + i);
  });
}

void Plain::unary(Unary op, const float* x, float* y, int64_t count) {
  const auto apply = [&](auto function) {
    for_each_element(count, workspace_,
                     [=](int64_t i, auto lanes) { lanes.store(function(lanes.load(x + i)), y + i); });
  };
  if (op == Unary::relu) return apply([](Vector value) { return relu(value); });
  if (op == Unary::silu) return apply([](Vector value) { return silu(value); });
  if (op == Unary::sigmoid) return apply([](Vector value) { return sigmoid(value); });
  workspace_.for_each_range(count, kElementsPerTask, [&](Range part) {
    reference::Plain::unary(op, x + part.begin, y + part.begin, part.size());
  });
}

void Plain::unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) {
  const auto apply = [&](auto slope) {
    for_each_element(count, workspace_, [=](int64_t i, auto lanes) {
      lanes.store(slope(lanes.load(x + i)) * lanes.load(y_grad + i), x_grad + i);
    });
  };
  if (op == Unary::relu) return apply([](Vector value) { return IfThenElseZero(value > zero(), splat(1)); });
  if (op == Unary::silu) return apply([](Vector value) { return silu_with_slope(value).slope; });
  if (op == Unary::sigmoid) return apply([](Vector value) { return sigmoid(value) * sigmoid(Neg(value)); });
  workspace_.for_each_range(count, kElementsPerTask, [&](Range part) {
    reference::Plain::unary_backward(op, x + part.begin, y_grad + part.begin, x_grad + part.begin, part.size());
  });
}

void Plain::binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) {
  switch (op) {
    case Binary::add: return combine_all<Binary::add>(walk, a, b, y, workspace_);
    case Binary::subtract: return combine_all<Binary::subtract>(walk, a, b, y, workspace_);
    case Binary::multiply: return combine_all<Binary::multiply>(walk, a, b, y, workspace_);
    case Binary::divide: return combine_all<Binary::divide>(walk, a, b, y, workspace_);
    case Binary::max: return combine_all<Binary::max>(walk, a, b, y, workspace_);
    case Binary::equal: return combine_all<Binary::equal>(walk, a, b, y, workspace_);
  }
}

void Plain::rearrange(const Walk& walk, ConstView x, View y) {
  const int64_t x_step = walk.first_stride[walk.rank - 1], y_step = walk.second_stride[walk.rank - 1];
  for_each_run(walk, workspace_, [&](int64_t /*index*/, Walk::Offsets at, int64_t length) {
    const float* const from = x.as<float>() + at.first;
    float* const to = y.as<float>() + at.second;
    if (x_step == 1 && y_step == 1) {
      std::copy_n(from, length, to);
    } else {
      for (int64_t i = 0; i < length; ++i) to[i * y_step] = from[i * x_step];
    }
  });
}

void Plain::reduce(const Reduce& args) {
  args.op == Reduction::sum ? reduce_all<Binary::add>(args, workspace_) : reduce_all<Binary::max>(args, workspace_);
}

void Plain::update(const Update& args) {
  begin_update(args.rule, *args.state, sum_of_squares(args.gradients, args.count, workspace_));
  if (is_refused(*args.state)) return;
  workspace_.for_each_range(args.count, kElementsPerTask, [&](Range part) {
    with_rule(args.rule.kind, [&]<class Rule>(Rule) { update_range<Rule>(args, part); });
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
