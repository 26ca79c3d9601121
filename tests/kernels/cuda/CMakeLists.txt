# The same objects run here on a real card, if there is one, and in tests/simulator on simulated ones.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(effnet_card_tests OBJECT ${sources})
effnet_configure(effnet_card_tests)
target_compile_options(effnet_card_tests PRIVATE -O1)
target_link_libraries(effnet_card_tests PUBLIC effnet_kernel_cases effnet_bench_jobs)

add_executable(cuda_test)
target_link_libraries(cuda_test PRIVATE effnet_card_tests)
effnet_register_tests(cuda_test cuda)

add_test(NAME "cuda: an nvcc that cannot compile leaves a build for the CPU, and says why"
         COMMAND sh -c "rm -rf broken && \"$0\" -S \"$1\" -B broken -G Ninja -DCMAKE_CUDA_COMPILER=\"$2\""
                 ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/broken_nvcc)
set_tests_properties("cuda: an nvcc that cannot compile leaves a build for the CPU, and says why"
                     PROPERTIES PASS_REGULAR_EXPRESSION "built for the CPU alone.*unsupported GNU version.*Generating done")
