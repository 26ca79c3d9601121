effnet_library(kernels *.cpp platform/*.cpp reference/*.cpp)
target_link_libraries(effnet_kernels PRIVATE TBB::tbb ${CMAKE_DL_LIBS})

add_subdirectory(cpu)
add_subdirectory(cuda)
