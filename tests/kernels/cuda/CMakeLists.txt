# These tests run twice from the same objects: here on a real card, if there is one, and in tests/shim on a pretend one.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(effnet_card_tests OBJECT ${sources})
effnet_configure(effnet_card_tests)
target_compile_options(effnet_card_tests PRIVATE -O1)
target_link_libraries(effnet_card_tests PUBLIC effnet_kernel_cases effnet_study)

add_executable(cuda_test)
target_link_libraries(cuda_test PRIVATE effnet_card_tests)
effnet_register_tests(cuda)
