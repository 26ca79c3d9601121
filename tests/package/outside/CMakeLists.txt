# A project that knows only the installed package. Its programs are the blocks of PAGE that start with "// NAME.cpp".
cmake_minimum_required(VERSION 3.22)
project(outside CXX)
find_package(effnet 0.1 REQUIRED)

file(READ ${PAGE} page)
foreach(name classify fine_tune own_loop own_model lion)
  string(REGEX MATCH "// ${name}\\.cpp[^`]*" source "${page}")
  file(WRITE ${PROJECT_BINARY_DIR}/${name}.cpp "${source}")
  add_executable(${name} ${PROJECT_BINARY_DIR}/${name}.cpp)
  target_compile_options(${name} PRIVATE -Wall -Werror)
  target_link_libraries(${name} PRIVATE effnet::effnet)
endforeach()
