#!/usr/bin/env bash
# Builds cpu_test for arm64 and runs it under QEMU; arguments go to the test. But for oneTBB, the kernels need only
# libraries that are all headers, so the host's copies serve. On Debian:
#   dpkg --add-architecture arm64 && apt-get update && apt-get install g++-aarch64-linux-gnu qemu-user libtbb-dev:arm64
set -euo pipefail
cd "$(dirname "$0")/../../.."

out=build/arm64
mkdir -p $out/include
ln -sfn "$PWD" $out/include/effnet
printf '#include "effnet/%s"\n' kernels/cpu/simd/*.cpp >$out/simd.cpp
printf '#include "effnet/%s"\n' kernels/*.cpp kernels/platform/*.cpp kernels/reference/*.cpp kernels/cpu/*.cpp >$out/kernels.cpp
printf '#include "effnet/%s"\n' tests/kernels/cases/*.cpp tests/kernels/cpu/cpu_test.cpp tests/support/support.cpp \
  >$out/tests.cpp

compile() {
  aarch64-linux-gnu-g++ -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -fopenmp-simd -I$out/include \
    -idirafter /usr/include -DFMT_HEADER_ONLY -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS "$@"
}
compile -O2 -fno-math-errno -DHWY_COMPILE_ONLY_STATIC -DHWY_BASELINE_TARGETS=HWY_NEON -c $out/simd.cpp -o $out/simd.o
compile -O1 -DEFFNET_HAS_NEON -DHWY_COMPILE_ONLY_STATIC -DEFFNET_TESTS_FOLDER="\"$PWD/tests\"" $out/{simd.o,kernels.cpp,tests.cpp} \
  tests/support/main.cpp -ltbb -o $out/cpu_test
qemu-aarch64 -L /usr/aarch64-linux-gnu $out/cpu_test "$@"
