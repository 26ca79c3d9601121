effnet_library(tensor *.cpp io/*.cpp)
target_link_libraries(effnet_tensor PUBLIC effnet_cpu effnet_cuda fmt::fmt PRIVATE nlohmann_json::nlohmann_json)

# NVTX is headers alone. Not every installation of the toolkit has them.
if(EFFNET_CUDA)
  find_package(CUDAToolkit REQUIRED)
  find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NVTX_INCLUDE_DIR)
    set_source_files_properties(trace.cpp PROPERTIES COMPILE_DEFINITIONS EFFNET_NVTX
                                COMPILE_OPTIONS "-idirafter;${NVTX_INCLUDE_DIR}")
    target_link_libraries(effnet_tensor PRIVATE ${CMAKE_DL_LIBS})
  else()
    message(STATUS "effnet: NVTX was not found, so Nsight will not show the layers")
  endif()
endif()
