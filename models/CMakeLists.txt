find_package(CURL REQUIRED)
pkg_check_modules(libmd REQUIRED IMPORTED_TARGET libmd)

effnet_library(models *.cpp backbones/*.cpp weights/*.cpp)
target_link_libraries(effnet_models PUBLIC effnet_layers PRIVATE ${CMAKE_DL_LIBS} PkgConfig::libmd
                      nlohmann_json::nlohmann_json)
# libcurl is not linked, but loaded by the first download.
get_target_property(curl_headers CURL::libcurl INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(curl_file CURL::libcurl LOCATION)
cmake_path(GET curl_file PARENT_PATH curl_folder)
target_include_directories(effnet_models SYSTEM PRIVATE ${curl_headers})
set_source_files_properties(weights/http.cpp PROPERTIES COMPILE_DEFINITIONS EFFNET_CURL_FOLDER="${curl_folder}")

add_subdirectory(classical)
add_subdirectory(onnx)
