add_library(effnet_data INTERFACE)
