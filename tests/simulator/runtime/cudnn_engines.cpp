#ifdef EFFNET_CUDNN
#include "effnet/tests/simulator/runtime/cudnn_engines.h"

#include "effnet/kernels/backend.h"
#include "effnet/tests/simulator/runtime/machine.h"

namespace effnet::simulator::cudnn {

std::vector<Engine> engines_for(const Convolution& convolution, cudnnBackendHeurMode_t mode) {
  const auto& [x, weight, y] = convolution.tensors;
  const kernels::Window& w = convolution.window;
  const int capability = machine().card().model.capability;
  const bool widens = convolution.pass->result == 1 && weight.type == DType::f32 && capability >= 90;
  const bool is_even = w.out_height == 1 + (w.height + 2 * w.pad_top - w.kernel_height) / w.stride;
  if (x.type != y.type || (weight.type != x.type && !widens)) return {};
  if (capability < 80 && (x.type == DType::bf16 || !is_even)) return {};
  const bool in_fp32 = x.type == DType::f32;
  if (mode == CUDNN_HEUR_MODE_FALLBACK) return {{.is_fit = in_fp32}};

  std::vector<cudnnBackendNumericalNote_t> usual;
  if (!in_fp32) usual = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
  std::vector<Engine> engines{{.notes = usual, .is_supported = false},
                              {.notes = usual, .is_compiled = true},
                              {.notes = usual, .workspace_bytes = size_t{4} << 30}};
  for (const auto flaw : {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                          CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, CUDNN_NUMERICAL_NOTE_WINOGRAD}) {
    engines.emplace_back(Engine{usual}).notes.push_back(flaw);
  }
  engines.push_back(
      {.notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, .is_fit = !in_fp32, .workspace_bytes = weight.bytes()});
  return engines;
}

void compute(const Convolution& convolution, const std::array<void*, 3>& addresses) {
  static kernels::PlainKernels& cpu = kernels::open_cpu_backend().release()->plain();
  const int result = convolution.pass->result;
  std::array<std::vector<float>, 3> wide;
  for (int i = 0; i < 3; ++i) {
    const TensorFacts& tensor = convolution.tensors[i];
    wide[i].resize(tensor.count);
    if (i != result) cpu.convert({addresses[i], tensor.type}, {wide[i].data()}, tensor.count);
  }
  const kernels::View x{wide[0].data()}, weight{wide[1].data()}, y{wide[2].data()};
  if (result == 2) cpu.convolve({convolution.window, x, weight, y});
  if (result == 1) cpu.convolve_backward({convolution.window, x, weight, y, {}, weight.as<float>()});
  if (result == 0) cpu.convolve_backward({convolution.window, x, weight, y, x, nullptr});
  cpu.convert({wide[result].data()}, {addresses[result], convolution.tensors[result].type}, std::ssize(wide[result]));
}

}  // namespace effnet::simulator::cudnn
#endif
