find_package(benchmark REQUIRED)
effnet_expose_headers(bench)

add_executable(kernels_bench kernels_bench.cpp passes.cpp)
effnet_configure(kernels_bench)
target_link_libraries(kernels_bench PRIVATE effnet_cpu benchmark::benchmark fmt::fmt)

add_subdirectory(classical)
add_subdirectory(data)
