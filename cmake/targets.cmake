# The settings that every target shares, and the functions that make targets.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Sources include "effnet/<folder>/<file>.h", just as programs that use the installed library do.
function(effnet_expose_headers folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/effnet)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/include/effnet/${folder} SYMBOLIC)
endfunction()

function(effnet_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
  # A project that fetches effnet may have no build type, and should get a fast library all the same.
  set(optimised $<OR:$<CONFIG:Release>,$<CONFIG:>>)
  # Options are structs with named fields, most of which a caller leaves out.
  set(flags -Wall -Wextra -Wno-missing-field-initializers $<${optimised}:-O2> $<$<BOOL:${EFFNET_WERROR}>:-Werror>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
endfunction()

# effnet_library(NAME PATTERN...): the static library effnet_NAME, from the sources that match.
function(effnet_library name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(effnet_${name} STATIC ${sources})
  effnet_configure(effnet_${name})
  set_property(GLOBAL APPEND PROPERTY effnet_libraries effnet_${name})
endfunction()

# effnet_companion(TARGET LIBRARY): a file that LIBRARY looks for at run time, in the folder of effnet's code.
function(effnet_companion target library)
  add_dependencies(${library} ${target})
  set_property(GLOBAL APPEND PROPERTY effnet_companions ${target})
endfunction()

# effnet_plugin(NAME OF library SOURCE file LINKS library...): effnet-NAME.so, as kernels/platform/plugin.h describes.
# The library that it is a plugin of is compiled with EFFNET_HAS_NAME.
function(effnet_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 plugin "" "OF;SOURCE" LINKS)
  add_library(effnet-${name} MODULE ${plugin_SOURCE})
  effnet_configure(effnet-${name})
  set_target_properties(effnet-${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  target_link_libraries(effnet-${name} PRIVATE ${plugin_LINKS})
  target_link_options(effnet-${name} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)
  effnet_companion(effnet-${name} ${plugin_OF})
  string(TOUPPER EFFNET_HAS_${name} is_built)
  target_compile_definitions(${plugin_OF} PRIVATE ${is_built})
  target_link_libraries(${plugin_OF} PRIVATE ${CMAKE_DL_LIBS})
endfunction()
