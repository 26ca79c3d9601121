effnet_library(layers *.cpp */*.cpp)
target_link_libraries(effnet_layers PUBLIC effnet_tensor)
