#include "effnet/kernels/host_backend.h"
#include "effnet/kernels/reference/reference.h"

namespace effnet::kernels {
namespace {

class ReferenceBackend : public HostBackend {
 public:
  std::string description() const override { return "reference loops, 1 thread"; }
  PlainKernels& plain() override { return plain_; }
  FusedKernels* fused() override { return &fused_; }
  FoldedKernels* folded() override { return &folded_; }

 private:
  reference::Plain plain_;
  reference::Fused fused_;
  reference::Folded folded_;
};

}  // namespace

std::unique_ptr<Backend> open_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace effnet::kernels
