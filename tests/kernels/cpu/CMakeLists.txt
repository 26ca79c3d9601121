file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cpu/simd/*.cpp)
add_library(effnet_cpu_sixteen_lanes STATIC ${sources})
effnet_configure(effnet_cpu_sixteen_lanes)
set_target_properties(effnet_cpu_sixteen_lanes PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(effnet_cpu_sixteen_lanes PRIVATE sixteen_lanes)
target_compile_options(effnet_cpu_sixteen_lanes PRIVATE -O1 -fopenmp-simd)
target_link_libraries(effnet_cpu_sixteen_lanes PUBLIC effnet_cpu)

effnet_test(cpu effnet_kernel_cases effnet_cpu_sixteen_lanes)
