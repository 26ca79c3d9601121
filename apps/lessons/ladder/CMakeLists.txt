# The ladder for a real card. tests/apps/lessons builds the same kernels for the simulated ones.
set(EFFNET_MY_KERNEL "" CACHE FILEPATH "A .cu file that defines my_depthwise(), in place of my_kernel.cu")
file(GLOB kernels CONFIGURE_DEPENDS [0-9]_*.cu)
if(EFFNET_MY_KERNEL)
  # The interpreter knows kernels by their names, and a reader may have started from a copy of a rung.
  file(CONFIGURE OUTPUT yours.cu CONTENT [[
#define naive_kernel your_naive_kernel
#define coalesced_kernel your_coalesced_kernel
#define sliding_kernel your_sliding_kernel
#include "@EFFNET_MY_KERNEL@"
]] @ONLY)
  list(APPEND kernels ${CMAKE_CURRENT_BINARY_DIR}/yours.cu)
else()
  list(APPEND kernels ${CMAKE_CURRENT_SOURCE_DIR}/my_kernel.cu)
endif()
set_property(GLOBAL PROPERTY EFFNET_LADDER_KERNELS ${kernels})

if(NOT EFFNET_CUDA)
  return()
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
effnet_cuda_objects(effnet_ladder_kernels ${kernels})

add_executable(lesson_8_ladder ladder.cpp race.cpp $<TARGET_OBJECTS:effnet_ladder_kernels>)
effnet_configure(lesson_8_ladder)
target_compile_options(lesson_8_ladder PRIVATE -O1)
target_link_libraries(lesson_8_ladder PRIVATE effnet_bench CUDA::cudart_static)
add_dependencies(lessons lesson_8_ladder)
