find_package(hwy REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_targets AVX3 AVX2 SSSE3)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(all_targets NEON)
else()
  set(all_targets SCALAR)
endif()
set(EFFNET_CPU_TARGETS "${all_targets}" CACHE STRING "The Highway targets to compile, of: ${all_targets}")

effnet_library(cpu *.cpp)
target_link_libraries(effnet_cpu PUBLIC effnet_kernels PRIVATE hwy::hwy)

# simd/ is compiled once for each instruction set, into a namespace of its own. No -m flag is passed: Highway enables
# the instructions for that namespace alone, so none can leak into an inline function that the whole program shares.
file(GLOB sources CONFIGURE_DEPENDS simd/*.cpp)
list(GET EFFNET_CPU_TARGETS 0 linted)
foreach(target ${EFFNET_CPU_TARGETS})
  string(TOLOWER effnet_cpu_${target} objects)
  add_library(${objects} OBJECT ${sources})
  effnet_configure(${objects})
  set_target_properties(${objects} PROPERTIES UNITY_BUILD ON)  # parses Highway once
  target_link_libraries(${objects} PRIVATE hwy::hwy)
  target_compile_definitions(${objects} PRIVATE HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_${target})
  target_compile_options(${objects} PRIVATE -fopenmp-simd -fno-math-errno)
  if(NOT target STREQUAL linted)
    set_target_properties(${objects} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  target_sources(effnet_cpu PRIVATE $<TARGET_OBJECTS:${objects}>)
  target_compile_definitions(effnet_cpu PRIVATE EFFNET_HAS_${target})
endforeach()
