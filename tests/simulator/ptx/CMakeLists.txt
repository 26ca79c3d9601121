enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
include(compile.cmake)

get_target_property(plain_kernels effnet_cuda_plain_kernels SOURCES)
get_target_property(other_kernels effnet_cuda_kernels SOURCES)
foreach(architecture 75 80 90)
  effnet_ptx(product ${architecture} ${plain_kernels} ${other_kernels})
endforeach()

effnet_simulator(effnet_interpreter interpreter/*.cpp)
target_link_libraries(effnet_interpreter PUBLIC effnet_tensor CUDA::toolkit)
# It has stand-ins for the libraries that the back end was built for.
target_include_directories(effnet_interpreter SYSTEM PRIVATE
                           $<$<BOOL:${CUDNN_INCLUDE_DIR}>:${CUDNN_INCLUDE_DIR}> $<$<BOOL:${NCCL_INCLUDE_DIR}>:${NCCL_INCLUDE_DIR}>)
target_compile_definitions(effnet_interpreter PUBLIC $<TARGET_PROPERTY:effnet_cuda,COMPILE_DEFINITIONS>
                           PRIVATE EFFNET_PTX_FOLDER="${PROJECT_BINARY_DIR}/ptx")
# An instruction is a loop over 32 lanes, which these let the compiler turn into vectors without changing its rounding.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native EFFNET_HAS_MARCH_NATIVE)
target_compile_options(effnet_interpreter PRIVATE -O3 -fno-strict-aliasing -ffp-contract=off -fno-math-errno
                       -fno-trapping-math $<$<BOOL:${EFFNET_HAS_MARCH_NATIVE}>:-march=native>)

add_executable(effnet_ptx)
target_link_libraries(effnet_ptx PRIVATE effnet_interpreter effnet_commands)
add_dependencies(effnet_ptx effnet_ptx_of_product)

# ---- Tests

effnet_cuda_objects(effnet_planted_kernels planted.cu)
foreach(architecture 80 90)
  effnet_ptx(tests ${architecture} ${CMAKE_CURRENT_SOURCE_DIR}/planted.cu)
endforeach()
find_program(EFFNET_NVDISASM nvdisasm HINTS ${CUDAToolkit_BIN_DIR})

effnet_test(ptx effnet_interpreter effnet_planted_kernels effnet_kernel_cases effnet_study)
add_dependencies(ptx_test effnet_ptx effnet_ptx_of_tests)
target_sources(ptx_test PRIVATE ../../apps/cli/command.cpp ../../kernels/cuda/card.cpp)
target_compile_definitions(ptx_test PRIVATE EFFNET_COMMAND="$<TARGET_FILE:effnet_ptx>" EFFNET_NVDISASM="${EFFNET_NVDISASM}")

# The tests that a real card runs, on one card of each architecture. No suite is excluded: doctest only needs other
# arguments for each registration.
add_executable(ptx_cuda_test)
target_link_libraries(ptx_cuda_test PRIVATE effnet_interpreter effnet_card_tests)
add_dependencies(ptx_cuda_test effnet_ptx_of_product)
foreach(card t4 a100 h100)
  effnet_register_tests(ptx_cuda_test ${card} EXTRA_ARGS --test-suite-exclude=${card}
                        PROPERTIES ENVIRONMENT EFFNET_SIMULATE=${card})
endforeach()
