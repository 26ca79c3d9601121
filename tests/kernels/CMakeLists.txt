effnet_library(kernel_cases cases/*.cpp)
target_compile_options(effnet_kernel_cases PRIVATE -O1)
target_link_libraries(effnet_kernel_cases PUBLIC effnet_kernels effnet_test_support PRIVATE fmt::fmt)

effnet_test(kernels effnet_kernel_cases)
effnet_add_subfolders()
