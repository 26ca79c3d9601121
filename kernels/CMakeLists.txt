effnet_library(kernels *.cpp platform/*.cpp reference/*.cpp)
target_link_libraries(effnet_kernels PRIVATE OpenMP::OpenMP_CXX)

add_subdirectory(cpu)
add_subdirectory(cuda)
