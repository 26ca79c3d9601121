effnet_library(metrics *.cpp)
target_link_libraries(effnet_metrics PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE effnet_tensor)
