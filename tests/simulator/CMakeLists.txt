# effnet_simulator(NAME PATTERN...): the objects of a simulated card, which is the runtime with one way to run kernels.
# Objects come before any library, so a program that links them never reaches NVIDIA's.
function(effnet_simulator name)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/runtime/*.cpp ${ARGN})
  add_library(${name} OBJECT ${sources})
  effnet_configure(${name})
  target_link_libraries(${name} PUBLIC effnet_kernels PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
  target_sources(${name} INTERFACE $<TARGET_OBJECTS:${name}>)
endfunction()

add_subdirectory(shim)
if(EFFNET_CUDA)
  add_subdirectory(ptx)
endif()
