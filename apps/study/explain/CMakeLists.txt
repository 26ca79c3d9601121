effnet_library(explain *.cpp)
target_link_libraries(effnet_explain PUBLIC effnet_study)
target_compile_options(effnet_explain PRIVATE -O1)
set_target_properties(effnet_explain PROPERTIES UNITY_BUILD ON) # its files are short, and share their headers
