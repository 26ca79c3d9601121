effnet_library(cuda absent.cpp)
target_link_libraries(effnet_cuda PUBLIC effnet_kernels)
