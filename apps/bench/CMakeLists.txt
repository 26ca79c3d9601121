effnet_library(bench *.cpp)
target_link_libraries(effnet_bench PUBLIC effnet_models)
target_compile_options(effnet_bench PRIVATE -O1)
set_target_properties(effnet_bench PROPERTIES UNITY_BUILD ON) # its files are short, and share their headers

# What `effnet bench` runs, and its reports.
effnet_library(bench_jobs jobs/*.cpp)
target_link_libraries(effnet_bench_jobs PUBLIC effnet_bench effnet_study)

# The rivals need only their headers here: each is loaded when a benchmark starts on a card. kernels/cuda has looked
# for cuDNN.
if(NOT EFFNET_CUDA)
  target_sources(effnet_bench PRIVATE cuda/cublas_absent.cpp cuda/cudnn_absent.cpp)
  return()
endif()
find_package(CUDAToolkit REQUIRED)
target_sources(effnet_bench PRIVATE cuda/cublas.cpp)
target_link_libraries(effnet_bench PRIVATE CUDA::toolkit)

if(EFFNET_CUDNN AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  target_sources(effnet_bench PRIVATE cuda/cudnn.cpp cuda/cudnn_graph.cpp)
  target_include_directories(effnet_bench SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
else()
  target_sources(effnet_bench PRIVATE cuda/cudnn_absent.cpp)
endif()
