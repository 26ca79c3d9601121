add_library(effnet_models INTERFACE)
