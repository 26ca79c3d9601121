effnet_library(cpu *.cpp)
target_link_libraries(effnet_cpu PUBLIC effnet_kernels PRIVATE OpenMP::OpenMP_CXX)
