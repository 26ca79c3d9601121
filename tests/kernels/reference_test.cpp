// The reference is the oracle of the kernel cases. Its own values are checked against PyTorch's and against finite
// differences, in the tests of the layers.
#include "effnet/kernels/half.h"
#include "effnet/tests/kernels/cases/cases.h"
#include "effnet/tests/support/support.h"

using namespace effnet::testing;

TEST_CASE("the reference writes all of its outputs and nothing else") {
  const auto reference = open_reference_backend();
  for (const KernelCases& cases : {plain_cases(), fused_cases(), folded_cases()}) check_cases(*reference, cases);
}

TEST_CASE("every 16-bit number survives a round trip, and ties round to even") {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    if (!std::isnan(from_f16(bits))) REQUIRE(to_f16(from_f16(bits)) == bits);
    if (!std::isnan(from_bf16(bits))) REQUIRE(to_bf16(from_bf16(bits)) == bits);
  }
  CHECK(from_f16(0x3c00) == 1);
  CHECK(from_f16(0x0001) == 0x1p-24F);
  CHECK(from_f16(to_f16(2049)) == 2048);
  CHECK(from_f16(to_f16(2051)) == 2052);
  CHECK(from_f16(to_f16(65519)) == 65504);
  CHECK(std::isinf(from_f16(to_f16(65520))));
  CHECK(std::isnan(from_f16(to_f16(NAN))));
  CHECK(from_bf16(to_bf16(257)) == 256);
  CHECK(from_bf16(to_bf16(259)) == 260);
}
