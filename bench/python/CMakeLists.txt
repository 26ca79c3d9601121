add_executable(python_twin twin.cpp)
effnet_configure(python_twin)
target_link_libraries(python_twin PRIVATE effnet::effnet)
