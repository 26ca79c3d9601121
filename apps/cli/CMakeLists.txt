find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(effnet ${sources})
effnet_configure(effnet)
target_link_libraries(effnet PRIVATE effnet_study effnet_explain effnet_onnx CLI11::CLI11)
target_compile_definitions(effnet PRIVATE EFFNET_VERSION="${PROJECT_VERSION}")
target_compile_options(effnet PRIVATE -O1)
set_target_properties(effnet PROPERTIES UNITY_BUILD ON) # CLI11 takes longer to compile than all the commands
