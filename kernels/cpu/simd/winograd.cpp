// Both gradients are Winograd's too. The input's is a convolution of dy with the filters turned round. The weight's
// follows the forward formula backward: dg = G^T [sum over tiles of (A dy A^T) * (B^T d B)] G.
#include "effnet/kernels/cpu/simd/winograd.h"

#include <bit>

#include "effnet/kernels/cpu/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE::winograd {
namespace {

constexpr int kFilter = 3, kOut = 4, kIn = kOut + kFilter - 1, kPlaces = kIn * kIn;
constexpr int64_t kLine = 16;  // floats in a cache line

// ---- The three transforms

template <int kRowCount, int kColumnCount>
struct Matrix {
  static constexpr int kRows = kRowCount, kColumns = kColumnCount;
  float at[kRows][kColumns] = {};

  constexpr auto transposed() const {
    Matrix<kColumns, kRows> result;
    for (int i = 0; i < kRows * kColumns; ++i) result.at[i % kColumns][i / kColumns] = at[i / kColumns][i % kColumns];
    return result;
  }
};

// The sixth point is infinity, where a polynomial's "value" is its leading coefficient. These points round several
// times less than the usual 0, 1, -1, 2 and -2.
constexpr float kPoints[kIn - 1] = {0, 0.625F, -0.625F, 1.5F, -1.5F};

// Row p evaluates a polynomial at point p. If `scaled`, it also divides by the product of (p - q) over the others.
template <int kCoefficients>
constexpr auto evaluation(bool scaled) {
  Matrix<kIn, kCoefficients> matrix;
  for (int p = 0; p < kIn - 1; ++p) {
    double power = 1;
    for (int q = 0; q < kIn - 1; ++q) power /= scaled && q != p ? kPoints[p] - kPoints[q] : 1;
    for (int i = 0; i < kCoefficients; ++i, power *= kPoints[p]) matrix.at[p][i] = static_cast<float>(power);
  }
  matrix.at[kIn - 1][kCoefficients - 1] = 1;
  return matrix;
}

// Row p holds the coefficients of the product of (x - q) over the other points: Lagrange's polynomial, unscaled.
constexpr auto interpolation() {
  Matrix<kIn, kIn> matrix;
  for (int p = 0; p < kIn; ++p) {
    float* row = matrix.at[p];
    row[0] = 1;
    for (int q = 0; q < kIn - 1; ++q) {
      for (int i = kIn - 1; i >= 0 && q != p; --i) row[i] = (i > 0 ? row[i - 1] : 0) - kPoints[q] * row[i];
    }
  }
  return matrix;
}

constexpr auto kA = evaluation<kOut>(false);
constexpr auto kG = evaluation<kFilter>(true);
constexpr auto kBTransposed = interpolation();
constexpr auto kATransposed = kA.transposed();
constexpr auto kGTransposed = kG.transposed();

// write(i, M read). Once the loops are unrolled, the compiler sees which factors are 0.
template <const auto& kMatrix, class Read, class Write>
HWY_INLINE void apply_matrix(Read read, Write write) {
  Vector values[kMatrix.kColumns];
  EFFNET_UNROLL
  for (int j = 0; j < kMatrix.kColumns; ++j) values[j] = read(j);
  EFFNET_UNROLL
  for (int i = 0; i < kMatrix.kRows; ++i) {
    Vector sum = zero();
    bool first = true;
    EFFNET_UNROLL
    for (int j = 0; j < kMatrix.kColumns; ++j) {
      if (kMatrix.at[i][j] == 0) continue;
      sum = first ? splat(kMatrix.at[i][j]) * values[j] : MulAdd(splat(kMatrix.at[i][j]), values[j], sum);
      first = false;
    }
    write(i, sum);
  }
}

// M X M^T, for a vector of channels. Both squares are numbered row by row: X is read(0), read(1), ...
template <const auto& kMatrix, class Read, class Write>
HWY_INLINE void transform(Read read, Write write) {
  constexpr int kRows = kMatrix.kRows, kColumns = kMatrix.kColumns;
  Vector half[kRows][kColumns];
  for (int j = 0; j < kColumns; ++j) {
    apply_matrix<kMatrix>([&](int i) { return read(i * kColumns + j); }, [&](int i, Vector v) { half[i][j] = v; });
  }
  for (int i = 0; i < kRows; ++i) {
    apply_matrix<kMatrix>([&](int j) { return half[i][j]; }, [&](int j, Vector v) { write(i * kRows + j, v); });
  }
}

// ---- Tiles, and the 36 matrices

int64_t tile_count(const Window& w) {
  return int64_t{w.batch} * ceil_div(w.out_height, kOut) * ceil_div(w.out_width, kOut);
}

// Where the pixels of a tile start in x (for kIn) or in y (for kOut); -1 beyond the image's edges.
template <int kSide>
struct TilePixels {
  int64_t offset[kSide * kSide];

  TilePixels(const Window& w, int64_t tile) {
    constexpr bool kOfInput = kSide == kIn;
    const int64_t across = ceil_div(w.out_width, kOut), down = ceil_div(w.out_height, kOut), line = tile / across;
    const int64_t height = kOfInput ? w.height : w.out_height, width = kOfInput ? w.width : w.out_width;
    const int64_t top = line % down * kOut - (kOfInput ? w.pad_top : 0), first_row = line / down * height;
    const int64_t left = tile % across * kOut - (kOfInput ? w.pad_left : 0);
    for (int i = 0; i < kSide; ++i) {
      for (int j = 0; j < kSide; ++j) {
        const bool inside = top + i >= 0 && top + i < height && left + j >= 0 && left + j < width;
        const int64_t pixel = (first_row + top + i) * width + left + j;
        offset[i * kSide + j] = inside ? pixel * (kOfInput ? w.channels : w.out_channels) : -1;
      }
    }
  }
};

// An odd number of cache lines: things that lie so far apart spread over all the sets of a cache.
int64_t odd_lines(int64_t floats) { return (ceil_div(floats, kLine) | 1) * kLine; }

// 36 matrices, either row by row or as Packed has them.
struct Places {
  float* data;
  int64_t rows, columns;
  bool packed;

  int64_t row_stride() const { return packed ? kPanel : odd_lines(columns); }
  int64_t stride() const { return odd_lines(packed ? Packed::size(rows, columns) : rows * row_stride()); }
  // The element in the first matrix, as a row of a table whose next row is the same element of the next.
  Output of(int64_t row, int64_t column) const {
    return {data + row * row_stride() + (packed ? column / kPanel * kPanel * rows + column % kPanel : column),
            stride()};
  }
  Output matrix(int64_t place) const { return {data + place * stride(), row_stride()}; }
  Packed packed_matrix(int64_t place) const { return {matrix(place).data, rows, columns}; }

  static Places take(Scratch& scratch, int64_t rows, int64_t columns, bool packed = false) {
    Places places{nullptr, rows, columns, packed};
    places.data = scratch.take(kPlaces * places.stride());
    return places;
  }
};

// A tile's pixels lie in too many runs of memory for the processor to foresee them.
HWY_INLINE void ask_for_later_tile(const float* same_place, int64_t channels) {
  constexpr int kTilesAhead = 2;
  prefetch(reinterpret_cast<uintptr_t>(same_place) + kTilesAhead * kOut * channels * sizeof(float));
}

// One tile of x or dy, into a row of `to`.
template <const auto& kMatrix>
void transform_tile(const Window& w, int64_t tile, const float* from, const Places& to, int64_t row) {
  const TilePixels<kMatrix.kColumns> pixels(w, tile);
  for_each_vector<kChannelMultiple>({0, to.columns}, [&](int64_t c, auto lanes) {
    const Column out{to.of(row, c)};
    const auto read = [&](int i) {
      if (pixels.offset[i] < 0) return zero();
      if (i % kMatrix.kColumns < kOut) ask_for_later_tile(from + pixels.offset[i] + c, to.columns);
      return lanes.load(from + pixels.offset[i] + c);
    };
    transform<kMatrix>(read, [=](int place, Vector value) { out.set(place, value); });
  });
}

void finish_output_tile(const Convolution& given, int64_t tile, const Places& products, int64_t row) {
  const Convolution args = given;
  const TilePixels<kOut> pixels(args.window, tile);
  for_each_vector(args.activation, {0, products.columns}, [&](int64_t c, auto lanes, auto activate) {
    const Column in{products.of(row, c), lanes};
    const Vector bias = args.bias != nullptr ? lanes.load(args.bias + c) : zero();
    const auto write = [&](int i, Vector value) {
      if (pixels.offset[i] < 0) return;
      const int64_t at = pixels.offset[i] + c;
      ask_for_later_tile(args.y + at, products.columns);
      value = activate(value + (args.inner_skip != nullptr ? bias + lanes.load(args.inner_skip + at) : bias));
      lanes.store(args.outer_skip != nullptr ? value + lanes.load(args.outer_skip + at) : value, args.y + at);
    };
    transform<kATransposed>([=](int place) { return in[place]; }, write);
  });
}

constexpr int64_t kTilesPerTask = 4;

void convolve_tiles(const Convolution& args, Range tiles, Workspace& workspace) {
  Scratch scratch(workspace);
  const Places inputs = Places::take(scratch, tiles.size(), args.weights.inputs);
  const Places products = Places::take(scratch, tiles.size(), args.weights.outputs);
  workspace.for_each_range(tiles.size(), kTilesPerTask, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      transform_tile<kBTransposed>(args.window, tiles.begin + row, args.x, inputs, row);
    }
  });
  workspace.for_each(kPlaces, [&](int64_t place, Workspace& /*own*/) {
    Lookahead nothing;
    multiply({.rows = tiles.size(),
              .columns = {0, products.columns},
              .a = Strided::of(inputs.matrix(place)),
              .b = args.weights.at(place),
              .c = products.matrix(place)},
             nothing);
  });
  workspace.for_each_range(tiles.size(), kTilesPerTask, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) finish_output_tile(args, tiles.begin + row, products, row);
  });
}

// `filters` has a column for each output, and tap t of input i in the row first + i input_step + t tap_step.
struct TapRows {
  int64_t first, input_step, tap_step;
};

Weights transform_filters(const Packed& filters, TapRows taps, float* memory, Workspace& workspace) {
  const Places to{memory, filters.depth / (kFilter * kFilter), filters.columns, /*packed=*/true};
  const Split panels{{0, to.columns}, kPanel};
  workspace.for_each(panels.count(), [&](int64_t index, Workspace& /*own*/) {
    const Range panel = panels[index];
    for (int64_t input = 0; input < to.rows; ++input) {
      for (int64_t c = panel.begin; c < panel.end; c += kLanes) {
        const Column in{filters.panel(panel.begin).from(taps.first + input * taps.input_step, c - panel.begin)};
        const Column out{to.of(input, c)};
        transform<kG>([=](int tap) { return in[tap * taps.tap_step]; },
                      [=](int place, Vector value) { out.set(place, value); });
      }
    }
  });
  return {memory, to.rows, to.columns};
}

void to_input(const ConvolveBackward& args, Workspace& workspace) {
  const Window& w = args.window;
  constexpr int kTaps = kFilter * kFilter;
  Scratch scratch(workspace);
  const Packed filters =
      pack({args.weight.as<float>(), w.channels, 1}, w.out_channels * kTaps, w.channels, scratch, workspace);
  const Weights turned = transform_filters(filters, {.first = kTaps - 1, .input_step = kTaps, .tap_step = -1},
                                           scratch.take(Weights::size(w.out_channels, w.channels)), workspace);
  const Window back{w.batch,
                    w.out_height,
                    w.out_width,
                    w.out_channels,
                    kFilter,
                    kFilter,
                    1,
                    kFilter - 1 - w.pad_top,
                    kFilter - 1 - w.pad_left,
                    w.height,
                    w.width,
                    w.channels};
  convolve(Convolution{back, args.y_grad.as<float>(), turned, args.x_grad.as<float>()}, workspace);
}

// The share of some tiles. They are added in blocks, in order, and a task takes one of the 36 places.
void weight_grad_of(const ConvolveBackward& args, Range chunk, float* weight_grad, Workspace& workspace) {
  constexpr int64_t kTilesAtOnce = 64;
  const Window& w = args.window;
  Scratch scratch(workspace);
  const Places sums = Places::take(scratch, w.out_channels, w.channels);
  for (const Range tiles : Split::into(chunk, ceil_div(chunk.size(), kTilesAtOnce))) {
    Scratch block(workspace);
    const Places grads = Places::take(block, tiles.size(), w.out_channels);
    const Places inputs = Places::take(block, tiles.size(), w.channels, /*packed=*/true);
    workspace.for_each_range(tiles.size(), kTilesPerTask, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        transform_tile<kA>(w, tiles.begin + row, args.y_grad.as<float>(), grads, row);
        transform_tile<kBTransposed>(w, tiles.begin + row, args.x.as<float>(), inputs, row);
      }
    });
    workspace.for_each(kPlaces, [&](int64_t place, Workspace& /*own*/) {
      Lookahead nothing;
      multiply({.rows = w.out_channels,
                .columns = {0, w.channels},
                .a = Strided::of(grads.matrix(place)).transposed(),
                .b = inputs.packed_matrix(place),
                .c = sums.matrix(place),
                .addend = tiles.begin > chunk.begin ? sums.matrix(place) : Output{}},
               nothing);
    });
  }
  workspace.for_each(w.out_channels, [&](int64_t output, Workspace& /*own*/) {
    for_each_vector<kChannelMultiple>({0, w.channels}, [&](int64_t c, auto lanes) {
      const Column in{sums.of(output, c), lanes};
      const Column out{Output{weight_grad, w.channels}.from(output * w.taps(), c), lanes};
      transform<kGTransposed>([=](int place) { return in[place]; },
                              [=](int tap, Vector value) { out.set(tap, value); });
    });
  });
}

// Threads that share a chunk pass all its transformed tiles from core to core. So where the weights are few and the
// tiles many, each chunk has a gradient of its own, and these are added in order.
void to_weight(const ConvolveBackward& args, Workspace& workspace) {
  constexpr int64_t kFewestTiles = 96, kMostFloats = 2 << 20, kFloatsPerTask = 4096;
  const Window& w = args.window;
  const int64_t size = int64_t{w.out_channels} * w.taps() * w.channels;
  const uint64_t most = std::min({tile_count(w) / kFewestTiles, kMostFloats / size, kTasks / 4});
  const Split chunks = Split::into({0, tile_count(w)}, static_cast<int64_t>(std::bit_floor(most)));
  Scratch scratch(workspace);
  const Output others = scratch.tile(chunks.count() - 1, size);
  workspace.for_each_whole(chunks.count(), [&](int64_t chunk, Workspace& own) {
    weight_grad_of(args, chunks[chunk], chunk == 0 ? args.weight_grad : others[chunk - 1], own);
  });
  const float one = 1;
  workspace.for_each_range(size, kFloatsPerTask, [&](Range part) {
    add_rows(others.from(0, part.begin), {&one, 0}, chunks.count() - 1, args.weight_grad + part.begin, part.size());
  });
}

}  // namespace

bool accepts(const Window& w) {
  return w.kernel_height == kFilter && w.kernel_width == kFilter && w.stride == 1 &&
         w.channels % kChannelMultiple == 0 && w.out_channels % kChannelMultiple == 0;
}

bool pays(const Window& w) {
  constexpr int64_t kFewestTiles = 32;
  return accepts(w) && tile_count(w) >= kFewestTiles && 2 * kPlaces * tile_count(w) < w.taps() * w.output().rows();
}

int64_t Weights::size(int64_t inputs, int64_t outputs) { return kPlaces * odd_lines(Packed::size(inputs, outputs)); }

Packed Weights::at(int64_t place) const { return {data + place * (size(inputs, outputs) / kPlaces), inputs, outputs}; }

Weights transform_weights(const Window& w, const float* weight, float* memory, Workspace& workspace) {
  Scratch scratch(workspace);
  const Packed filters = pack_weight(weight, int64_t{w.taps()} * w.channels, w.out_channels, scratch, workspace);
  return transform_filters(filters, {.first = 0, .input_step = 1, .tap_step = w.channels}, memory, workspace);
}

// Every block of tiles reads all the weights. Narrow layers can afford blocks that stay in the second-level cache.
void convolve(const Convolution& args, Workspace& workspace) {
  const int64_t tiles = tile_count(args.window), at_once = std::clamp<int64_t>(args.weights.inputs / 4, 16, 64);
  constexpr int64_t kFewestTiles = 12;
  const int64_t threads = workspace.threads(), wanted = std::max<int64_t>(tiles / at_once, 1);
  // Few blocks should be as many for every thread.
  const bool levels = wanted < 4 * threads && tiles >= kFewestTiles * threads;
  const Split blocks = levels ? Split::into({0, tiles}, std::max(wanted / threads, int64_t{1}) * threads)
                              : Split::into({0, tiles}, wanted, kTileRows);
  workspace.for_each_whole(blocks.count(),
                           [&](int64_t block, Workspace& own) { convolve_tiles(args, blocks[block], own); });
}

void convolve(const Convolve& args, Workspace& workspace) {
  const Window& w = args.window;
  Scratch scratch(workspace);
  float* memory = scratch.take(Weights::size(w.channels, w.out_channels));
  convolve(Convolution{w, args.x.as<float>(), transform_weights(w, args.weight.as<float>(), memory, workspace),
                       args.y.as<float>()},
           workspace);
}

void convolve_backward(const ConvolveBackward& args, Workspace& workspace) {
  if (args.weight_grad != nullptr) to_weight(args, workspace);
  if (args.x_grad) to_input(args, workspace);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();
