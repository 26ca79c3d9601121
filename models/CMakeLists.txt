find_package(CURL REQUIRED)

effnet_library(models *.cpp)
target_link_libraries(effnet_models PUBLIC effnet_layers PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)

add_subdirectory(classical)
add_subdirectory(onnx)
