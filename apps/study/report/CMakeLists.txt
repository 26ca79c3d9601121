effnet_library(report *.cpp)
target_link_libraries(effnet_report PUBLIC effnet_metrics effnet_data effnet_tensor)
target_include_directories(effnet_report SYSTEM PRIVATE ${STB_INCLUDE_DIR})
