effnet_library(layers *.cpp)
target_link_libraries(effnet_layers PUBLIC effnet_tensor)
