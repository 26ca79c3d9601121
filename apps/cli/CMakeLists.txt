find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(effnet_commands OBJECT ${sources}) # tests/simulator links them to a simulated card
effnet_configure(effnet_commands)
target_link_libraries(effnet_commands PUBLIC effnet_bench_jobs effnet_explain effnet_onnx PRIVATE CLI11::CLI11)
target_compile_definitions(effnet_commands PRIVATE EFFNET_VERSION="${PROJECT_VERSION}")
target_compile_options(effnet_commands PRIVATE -O1)
set_target_properties(effnet_commands PROPERTIES UNITY_BUILD ON) # CLI11 takes longer to compile than all the commands

add_executable(effnet)
target_link_libraries(effnet PRIVATE effnet_commands)
