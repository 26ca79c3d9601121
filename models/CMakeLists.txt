find_package(CURL REQUIRED)
pkg_check_modules(libmd REQUIRED IMPORTED_TARGET libmd)

effnet_library(models *.cpp backbones/*.cpp weights/*.cpp)
target_link_libraries(effnet_models PUBLIC effnet_layers PRIVATE CURL::libcurl PkgConfig::libmd
                      nlohmann_json::nlohmann_json)

add_subdirectory(classical)
add_subdirectory(onnx)
