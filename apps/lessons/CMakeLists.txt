# Each lesson is a program of its own: 1_autograd.cpp is lesson_1_autograd. The target `lessons` builds them all.
add_custom_target(lessons)
add_library(effnet_lesson INTERFACE)
target_compile_definitions(effnet_lesson INTERFACE EFFNET_FIGURES="${PROJECT_BINARY_DIR}/figures")
target_link_libraries(effnet_lesson INTERFACE effnet_report effnet_layers)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(lesson_${name} ${source})
  effnet_configure(lesson_${name})
  target_compile_options(lesson_${name} PRIVATE -Og)
  target_link_libraries(lesson_${name} PRIVATE effnet_lesson effnet_explain)
  set_target_properties(lesson_${name} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(lessons lesson_${name})
endforeach()

# Never built. It lists the lessons in compile_commands.json, where in a unity build they are one source for the linter.
add_library(effnet_lessons_for_tools OBJECT EXCLUDE_FROM_ALL ${sources})
effnet_configure(effnet_lessons_for_tools)
target_link_libraries(effnet_lessons_for_tools PRIVATE effnet_lesson effnet_explain)
set_target_properties(effnet_lessons_for_tools PROPERTIES UNITY_BUILD_UNIQUE_ID EFFNET_LESSON)
target_compile_definitions(effnet_lessons_for_tools PRIVATE main=EFFNET_LESSON)

add_subdirectory(ladder)
