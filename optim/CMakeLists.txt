effnet_library(optim *.cpp)
target_link_libraries(effnet_optim PUBLIC effnet_layers)
