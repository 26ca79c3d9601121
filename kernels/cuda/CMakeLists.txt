# The toolkit's installer leaves nvcc off the PATH.
find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
set(EFFNET_NVCC_FLAGS -std=c++20 --expt-relaxed-constexpr CACHE INTERNAL "What all of effnet's .cu files need")
include(try_nvcc.cmake)
effnet_try_nvcc(why_not ${EFFNET_NVCC_FLAGS})
string(COMPARE EQUAL "${why_not}" "" usable)
option(EFFNET_CUDA "Build the CUDA back end" ${usable})

if(NOT EFFNET_CUDA)
  if(CMAKE_CUDA_COMPILER AND NOT usable)
    message(WARNING "effnet is built for the CPU alone: ${why_not}\nOnce that is mended, pass -DEFFNET_CUDA=ON.")
  endif()
  effnet_library(cuda absent.cpp)
  target_link_libraries(effnet_cuda PUBLIC effnet_kernels)
  return()
elseif(NOT usable)
  message(FATAL_ERROR "EFFNET_CUDA is on, but ${why_not}\nMend that, or pass -DEFFNET_CUDA=OFF.")
endif()

# Each architecture takes minutes, so the default is the first card's alone. A login node or a container has no card:
# there sm_75's code serves Turing, sm_80's Ampere and Ada, and sm_90's Hopper and, as PTX, what came after it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(architecture 75-real 80-real 90)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE cards ERROR_QUIET)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE known)
  if(cards MATCHES "^([0-9]+)\\.([0-9])")
    set(local ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
    if(local GREATER_EQUAL 75 AND known MATCHES "compute_${local}\n")
      set(architecture ${local})
    endif()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architecture} CACHE STRING "The cards to compile for, such as 75;80;90")
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# effnet_cuda_objects(TARGET FILE...): an object library of .cu files.
function(effnet_cuda_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/include)
  # CMake before 3.25.2 does not know that nvcc has C++20, and would add -std=c++17 to turn extensions off.
  set_target_properties(${target} PROPERTIES CUDA_EXTENSIONS ON)
  target_compile_options(${target} PRIVATE $CACHE{EFFNET_NVCC_FLAGS}
                         -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers
                         $<$<BOOL:${EFFNET_WERROR}>:-Werror=all-warnings>)
endfunction()

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
file(GLOB plain_kernels card.cu plain/*.cu)
list(REMOVE_ITEM kernels ${plain_kernels})
effnet_cuda_objects(effnet_cuda_kernels ${kernels})
# These compile quickly and are enough to train in fp32, so even a build for other cards serves a T4.
effnet_cuda_objects(effnet_cuda_plain_kernels ${plain_kernels})
if(CMAKE_CUDA_ARCHITECTURES MATCHES "^[0-9]" AND NOT CMAKE_CUDA_ARCHITECTURES MATCHES "75")
  set_property(TARGET effnet_cuda_plain_kernels APPEND PROPERTY CUDA_ARCHITECTURES 75-real)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
effnet_library(cuda ${sources})
target_sources(effnet_cuda PRIVATE $<TARGET_OBJECTS:effnet_cuda_kernels> $<TARGET_OBJECTS:effnet_cuda_plain_kernels>)
# In objects of their own. A simulated card does without the first, and the host shim needs the second alone.
set_source_files_properties(libraries.cpp cudnn_graph.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(effnet_cuda PRIVATE EFFNET_TOOLKIT_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
# The static runtime looks for the driver only when it is first called, so programs start without one.
target_link_libraries(effnet_cuda PUBLIC effnet_kernels PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})

# effnet_nvidia_library(NAME HEADER LIBRARY LOSS): only the headers are needed here, as the library is loaded when a job
# first wants it.
function(effnet_nvidia_library name header library loss)
  find_path(${name}_INCLUDE_DIR ${header} HINTS ENV ${name}_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(${name}_LIBRARY ${library} HINTS ENV ${name}_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  if(EFFNET_${name} AND ${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    cmake_path(GET ${name}_LIBRARY PARENT_PATH folder)
    target_include_directories(effnet_cuda SYSTEM PRIVATE ${${name}_INCLUDE_DIR})
    target_compile_definitions(effnet_cuda PRIVATE EFFNET_${name} EFFNET_${name}_LIBRARIES="${folder}")
  else()
    message(STATUS "effnet: EFFNET_${name} is left out, so ${loss}")
  endif()
endfunction()

option(EFFNET_CUDNN "Run the full convolutions of EfficientNetV2, ResNet and Inception on cuDNN, where it is found" ON)
effnet_nvidia_library(CUDNN cudnn_version.h cudnn "all full convolutions run on cuBLAS")
option(EFFNET_NCCL "Train on several GPUs, where NCCL is found" ON)
effnet_nvidia_library(NCCL nccl.h nccl "one model trains on one GPU at most")
