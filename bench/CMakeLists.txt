find_package(benchmark REQUIRED)
effnet_expose_headers(bench)

add_library(effnet_harness STATIC harness.cpp)
effnet_configure(effnet_harness)
target_compile_options(effnet_harness PRIVATE -O1)
target_link_libraries(effnet_harness PRIVATE effnet_bench benchmark::benchmark)

# A program for each family of kernels, and kernels_bench for all.
file(GLOB programs CONFIGURE_DEPENDS *_bench.cpp)
foreach(program ${programs})
  cmake_path(GET program STEM name)
  add_executable(${name} ${program})
  effnet_configure(${name})
  target_link_libraries(${name} PRIVATE effnet_harness)
endforeach()

add_subdirectory(classical)
add_subdirectory(data)
add_subdirectory(python)
