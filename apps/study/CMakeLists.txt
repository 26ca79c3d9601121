add_subdirectory(metrics)
add_subdirectory(report)

find_package(ZLIB REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED) # not its compiled library: see toml.h

# The recipes are built into the program.
file(GLOB recipe_files CONFIGURE_DEPENDS ../recipes/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipe_files})
set(recipes "")
foreach(file ${recipe_files})
  cmake_path(GET file STEM name)
  file(READ ${file} toml)
  string(APPEND recipes "{\"${name}\", R\"toml(${toml})toml\"},")
endforeach()
configure_file(../recipes/built_in.cpp.in built_in_recipes.cpp @ONLY)

effnet_library(study *.cpp card/*.cpp cluster/*.cpp features/*.cpp infer/*.cpp recipe/*.cpp run/*.cpp train/*.cpp
               ${CMAKE_CURRENT_BINARY_DIR}/built_in_recipes.cpp)
target_link_libraries(effnet_study PUBLIC effnet_report effnet_data effnet_models effnet_optim effnet_classical
                      PRIVATE ZLIB::ZLIB)
target_compile_definitions(effnet_study PRIVATE EFFNET_VERSION="${PROJECT_VERSION}")
target_include_directories(effnet_study SYSTEM PRIVATE ${TOML_INCLUDE_DIR})

add_subdirectory(explain)
