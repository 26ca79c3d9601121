find_package(Boost REQUIRED CONFIG COMPONENTS context)

# The headers in include/ hide CUDA's, and the back end's instructions.cuh.
effnet_simulator(effnet_shim_machine machine/*.cpp)
target_include_directories(effnet_shim_machine BEFORE PRIVATE include)
target_link_libraries(effnet_shim_machine PRIVATE Boost::context)

# The CUDA back end's own sources, for the host compiler. As objects they come before any library, so a program that
# links them gets their open_cuda_backend().
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(absent|libraries)\\.cpp$")
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
add_library(effnet_shim OBJECT ${sources})
effnet_configure(effnet_shim)
target_link_libraries(effnet_shim PUBLIC effnet_shim_machine)

target_include_directories(effnet_shim BEFORE PRIVATE include)
target_compile_options(effnet_shim PRIVATE -Og -fno-strict-aliasing -Wno-unknown-pragmas -fsanitize=address,alignment
                       -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope)
target_link_options(effnet_shim INTERFACE -fsanitize=address,alignment)

effnet_test(shim effnet_shim effnet_card_tests)
target_include_directories(shim_test BEFORE PRIVATE include)
target_compile_options(shim_test PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
