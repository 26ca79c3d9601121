#include "effnet/kernels/backend.h"

namespace effnet::kernels {

std::unique_ptr<Backend> open_cpu_backend() { return open_reference_backend(); }

}  // namespace effnet::kernels
