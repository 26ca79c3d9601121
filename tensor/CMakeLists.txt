effnet_library(tensor *.cpp)
target_link_libraries(effnet_tensor PUBLIC effnet_cpu effnet_cuda fmt::fmt PRIVATE nlohmann_json::nlohmann_json
                      OpenMP::OpenMP_CXX)
