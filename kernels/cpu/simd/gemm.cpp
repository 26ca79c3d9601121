#include "effnet/kernels/cpu/simd/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// k runs this far at a time, so that the panel leaves room in a first-level cache of 32 KB.
constexpr int64_t kDepthBlock = std::max<int64_t>(18 * 1024 / (kPanel * sizeof(float)), 128);

// Enough to keep most of 16 threads busy.
constexpr int64_t kFewestWholeChunks = kTasks / 2;

// Into how many groups columns go when that costs nothing. A group of b then stays in the second-level cache.
int64_t free_groups(int64_t columns) { return std::max<int64_t>(columns / 192, 1); }

// Strips of about 12 KB, if that is not too few rows.
Split strips_of(Range rows, int64_t columns, int64_t fewest_rows = kFewestRows) {
  constexpr int64_t kFloats = 3 * 1024, kMostRows = 192;
  return Split::into(rows, rows.size() / std::clamp(kFloats / columns, fewest_rows, kMostRows), kTileRows);
}

// to[i][j] = put(to[i][j], from(i, j)), where `from` is transposed. Gathering four at a time saves most of the stores.
template <class Put>
HWY_INLINE void gather_across(Strided from, int64_t rows, int64_t columns, Output to, Put put) {
  using Four [[gnu::vector_size(16), gnu::aligned(4)]] = float;
  static_assert(alignof(Four) == alignof(float));
  const int64_t step = from.column_stride;
  int64_t j = 0;
  for (; j + 4 <= columns; j += 4) {
    for (int64_t i = 0; i < rows; ++i) {
      const float* at = from.data + i * from.row_stride + j * step;
      Four& target = *reinterpret_cast<Four*>(to[i] + j);
      target = put(target, Four{at[0], at[step], at[2 * step], at[3 * step]});
    }
  }
  for (; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[i][j] = put(to[i][j], *from.from(i, j).data);
  }
}

void ask_for_grad(const WeightGradient& gradient, Range columns, Lookahead& ahead) {
  const int64_t narrow = gradient.plan.narrow_columns;
  if (gradient.transposed) return ahead.add(Input{gradient.grad, narrow}, columns, {0, narrow});
  ahead.add(Input{gradient.grad, gradient.plan.wide_columns}, {0, narrow}, columns);
}

// grad += one panel of the product, which is stored as Packed is.
void add_to_grad(const WeightGradient& gradient, Input panel, Range columns) {
  const int64_t narrow = gradient.plan.narrow_columns, wide = gradient.plan.wide_columns;
  if (gradient.transposed) {
    return gather_across(Strided::of(panel).transposed(), columns.size(), narrow,
                         {gradient.grad + columns.begin * narrow, narrow},
                         [](auto old, auto added) { return old + added; });
  }
  for (int64_t i = 0; i < narrow; ++i)
    add_scaled(1, panel[i], gradient.grad + i * wide + columns.begin, columns.size());
}

// grad += the sum of the chunks' products.
void add_chunks(const WeightGradient& gradient, float* partial, Workspace& workspace) {
  const int64_t narrow = gradient.plan.narrow_columns, size = Packed::size(narrow, gradient.plan.wide_columns);
  const Split panels{{0, gradient.plan.wide_columns}, kPanel};
  workspace.for_each(panels.count(), [&](int64_t index, Workspace& /*own*/) {
    float* total = partial + panels[index].begin * narrow;
    const float one = 1;
    add_rows({total + size, size}, {&one, 0}, gradient.plan.chunks.count() - 1, total, narrow * kPanel);
    add_to_grad(gradient, {total, kPanel}, panels[index]);
  });
}

}  // namespace

Packed pack(Strided b, int64_t depth, int64_t columns, float* memory, Workspace& workspace) {
  constexpr int64_t kFloatsPerTask = 16 * 1024;
  const Split panels{{0, columns}, kPanel};
  workspace.for_each_range(panels.count(), ceil_div(kFloatsPerTask, depth * kPanel), [&](Range some) {
    for (int64_t index = some.begin; index < some.end; ++index) {
      const Range panel = panels[index];
      const Output to{memory + panel.begin * depth, kPanel};
      if (panel.size() < kPanel) std::fill_n(to.data, depth * kPanel, 0.F);
      if (b.column_stride == 1) {
        for (int64_t k = 0; k < depth; ++k) {
          const float* from = b.from(k, panel.begin).data;
          for_each_vector({0, panel.size()}, [=](int64_t j, auto lanes) { store(lanes.load(from + j), to[k] + j); });
        }
        continue;
      }
      for (const Range block : Split{{0, depth}, kDepthBlock}) {
        gather_across(b.from(block.begin, panel.begin), block.size(), panel.size(), to.from(block.begin),
                      [](auto /*old*/, auto value) { return value; });
      }
    }
  });
  return {memory, depth, columns};
}

void multiply(const Product& product, Lookahead& ahead) {
  // A b that outgrows the second-level cache is asked for one block ahead.
  const bool large = product.b.depth * product.b.columns > 32 * 1024;
  const Split blocks = Split::into({0, product.b.depth}, ceil_div(product.b.depth, kDepthBlock));
  const int64_t wanted_step = large ? ceil_div<int64_t>(kPanel * sizeof(float), ceil_div(product.rows, kTileRows)) : 0;
  for (int64_t column = product.columns.begin; column < product.columns.end; column += kPanel) {
    const Input b = product.b.panel(column);
    const Output c = product.c.from(0, column - product.columns.begin);
    Input addend = product.addend.from(0, column - product.columns.begin);
    for (int64_t k = 0; k < product.b.depth; k += blocks.step, addend = c) {
      const int64_t depth = std::min(blocks.step, product.b.depth - k);
      const bool ends_panel = k + depth == product.b.depth;
      multiply_panel({.rows = product.rows,
                      .columns = std::min(kPanel, product.columns.end - column),
                      .depth = depth,
                      .a = product.a.from(0, k),
                      .b = b.from(k),
                      .c = c,
                      .addend = addend,
                      .wanted = ends_panel ? product.b.panel(column + kPanel).data : b[k + depth],
                      .wanted_step = wanted_step},
                     ahead);
    }
  }
}

Split row_chunks(int64_t rows, int64_t shared_columns) {
  return Split::into({0, rows}, std::min(rows / kFewestRows, kTasks / free_groups(shared_columns)), kTileRows);
}

void multiply(const TallProduct& product, Workspace& workspace) {
  const int64_t depth = product.b.depth, chunks = product.chunks.count();
  // Every group of columns repeats the prologue, so then they are shared out only to keep threads from idling.
  const int64_t wanted =
      std::max(ceil_div<int64_t>(workspace.threads(), chunks), product.prologue ? 1 : free_groups(product.b.columns));
  const Split groups = Split::into({0, product.b.columns}, wanted,
                                   product.b.columns / wanted > kColumnGroup * 2 ? kColumnGroup : kPanel);

  workspace.for_each(chunks * groups.count(), [&](int64_t task, Workspace& own) {
    const int64_t chunk = task / groups.count();
    const Range columns = groups[task % groups.count()];
    const Split strips = strips_of(product.chunks[chunk], std::max(depth, columns.size()));
    Scratch scratch(own);
    const Output tile = product.prologue ? scratch.tile(strips.step, depth) : Output{};
    Lookahead ahead;
    for (int64_t strip = 0; strip < strips.count(); ++strip) {
      // A thread's next task is most likely the next chunk, unless it is the next group.
      const Range rows = strips[strip];
      const Range next =
          groups.count() > 1 ? strips[strip + 1] : Range{rows.end, rows.end + strips.step} & product.chunks.whole;
      ahead.restart();
      ahead.add(product.c, next, columns);
      if (product.addend.stride != 0) ahead.add(product.addend, next, columns);
      ahead.add(product.streams, next, {0, depth});
      if (product.prologue) {
        product.prologue(rows, tile);
      } else if (product.a.column_stride == 1) {
        ahead.add(Input{product.a.data, product.a.row_stride}, next, {0, depth});
      }
      const Strided a = product.prologue ? Strided::of(tile) : product.a.from(rows.begin);
      for (const Range piece : Split{columns, product.epilogue ? kColumnGroup : columns.size()}) {
        multiply({.rows = rows.size(),
                  .columns = piece,
                  .a = a,
                  .b = product.b,
                  .c = product.c.from(rows.begin, piece.begin),
                  .addend = product.addend.from(rows.begin, piece.begin)},
                 ahead);
        if (product.epilogue) product.epilogue(chunk, rows, piece);
      }
    }
  });
}

GradientPlan::GradientPlan(int64_t rows, int64_t narrow_columns, int64_t wide_columns, bool whole_rows)
    : narrow_columns(narrow_columns), wide_columns(wide_columns) {
  // Each chunk writes a whole gradient, so it should have many more rows than that. Groups make up the tasks.
  const int64_t fewest_chunks = whole_rows ? kFewestWholeChunks : 1;
  const int64_t most_chunks = std::clamp<int64_t>(rows / (4 * narrow_columns), fewest_chunks, kTasks);
  const int64_t groups_wanted = whole_rows ? 1 : std::max(ceil_div(kTasks, most_chunks), wide_columns / kWidestGroup);
  groups = Split::into({0, wide_columns}, groups_wanted, kColumnGroup);
  chunks = Split::into({0, rows}, std::min(most_chunks, ceil_div(kTasks, groups.count())), kTileRows);
}

void multiply(const WeightGradient& gradient, Workspace& workspace) {
  const int64_t narrow = gradient.plan.narrow_columns, groups = gradient.plan.groups.count();
  const int64_t size = Packed::size(narrow, gradient.plan.wide_columns);
  Scratch shared(workspace);
  // With one chunk there is nothing to wait for, so each task adds its product to the gradient while it is in cache.
  const bool one_chunk = gradient.plan.chunks.count() == 1;
  float* partial = one_chunk ? nullptr : shared.take(gradient.plan.chunks.count() * size);

  workspace.for_each(gradient.plan.chunks.count() * groups, [&](int64_t task, Workspace& own) {
    const int64_t chunk = task / groups;
    const Range columns = gradient.plan.groups[task % groups];
    // Every strip loads and stores the whole of its product, so strips are longer here.
    const Split strips = strips_of(gradient.plan.chunks[chunk], columns.size(), 2 * kFewestRows);
    Scratch scratch(own);
    const Output wide_tile = scratch.tile(strips.step, columns.size());
    const Output narrow_tile = gradient.narrow_prologue ? scratch.tile(strips.step, narrow) : Output{};
    float* sums = one_chunk ? scratch.take(Packed::size(narrow, columns.size()))
                            : partial + chunk * size + columns.begin * narrow;

    Lookahead ahead;
    for (int64_t strip = 0; strip < strips.count(); ++strip) {
      const Range rows = strips[strip];
      ahead.restart();
      // A thread's next task is most likely the next group, or else the next chunk.
      const bool to_next_group = strip + 1 == strips.count() && columns.end < gradient.plan.wide_columns;
      const Range next = to_next_group ? strips[0] : Range{rows.end, rows.end + strips.step};
      ahead.add(gradient.streams, next, gradient.plan.groups[(task + (strip + 1) / strips.count()) % groups]);
      ahead.add(gradient.narrow, next, {0, narrow});
      if (one_chunk && strip + 1 == strips.count()) ask_for_grad(gradient, columns, ahead);
      gradient.wide_prologue({chunk, rows, columns, wide_tile}, ahead);
      if (gradient.grad == nullptr) continue;
      if (gradient.narrow_prologue) gradient.narrow_prologue(rows, narrow_tile);
      const Strided a = Strided::of(narrow_tile ? narrow_tile : gradient.narrow.from(rows.begin)).transposed();
      for (int64_t column = columns.begin; column < columns.end; column += kPanel) {
        const Output c{sums + (column - columns.begin) * narrow, kPanel};
        multiply_panel({.rows = narrow,
                        .columns = round_up(std::min(kPanel, columns.end - column), kLanes),
                        .depth = rows.size(),
                        .a = a,
                        .b = wide_tile.from(0, column - columns.begin),
                        .c = c,
                        .addend = strip > 0 ? c : Output{}},
                       ahead);
      }
    }
    if (!one_chunk || gradient.grad == nullptr) return;
    for (const Range panel : Split{columns, kPanel})
      add_to_grad(gradient, {sums + (panel.begin - columns.begin) * narrow, kPanel}, panel);
  });
  if (!one_chunk && gradient.grad != nullptr) add_chunks(gradient, partial, workspace);
}

float dot(const float* a, const float* b, int64_t count) {
  constexpr int kChains = 4;
  Vector sums[kChains] = {zero(), zero(), zero(), zero()};
  int64_t at = 0;
  for (; at + kChains * kLanes <= count; at += kChains * kLanes) {
    EFFNET_UNROLL
    for (int i = 0; i < kChains; ++i) sums[i] = MulAdd(load(a + at + i * kLanes), load(b + at + i * kLanes), sums[i]);
  }
  Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_each_vector({at, count}, [&](int64_t i, auto lanes) { sum = MulAdd(lanes.load(a + i), lanes.load(b + i), sum); });
  return sum_of_lanes(sum);
}

void add_rows(Input x, Input factors, int64_t rows, float* y, int64_t count) {
  constexpr int kAtOnce = 4;
  int64_t row = 0;
  for (; row + kAtOnce <= rows; row += kAtOnce) {
    Vector factor[kAtOnce];
    EFFNET_UNROLL
    for (int i = 0; i < kAtOnce; ++i) factor[i] = splat(*factors[row + i]);
    for_each_vector({0, count}, [&](int64_t c, auto lanes) {
      Vector sum = lanes.load(y + c);
      EFFNET_UNROLL
      for (int i = 0; i < kAtOnce; ++i) sum = MulAdd(factor[i], lanes.load(x[row + i] + c), sum);
      lanes.store(sum, y + c);
    });
  }
  for (; row < rows; ++row) add_scaled(*factors[row], x[row], y, count);
}

void add_scaled(float factor, const float* x, float* y, int64_t count) {
  for_each_vector({0, count}, [=](int64_t i, auto lanes) {
    lanes.store(MulAdd(splat(factor), lanes.load(x + i), lanes.load(y + i)), y + i);
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
