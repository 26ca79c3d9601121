if(NOT EFFNET_LESSONS)
  return()
endif()

# The ladder's kernels, compiled for the host shim as the back end's are.
get_property(kernels GLOBAL PROPERTY EFFNET_LADDER_KERNELS)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
if(EFFNET_MY_KERNEL) # a reader's names may be the rungs' own
  list(GET kernels -1 yours)
  set_source_files_properties(${yours} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -g)
endif()
add_executable(lesson_8_ladder_shim ladder_on_shim.cpp ${PROJECT_SOURCE_DIR}/apps/lessons/ladder/ladder.cpp ${kernels})
effnet_configure(lesson_8_ladder_shim)
target_include_directories(lesson_8_ladder_shim BEFORE PRIVATE ../../simulator/shim/include)
target_compile_options(lesson_8_ladder_shim PRIVATE $<TARGET_PROPERTY:effnet_shim,COMPILE_OPTIONS> -Og)
target_link_libraries(lesson_8_ladder_shim PRIVATE effnet_shim effnet_layers)
add_dependencies(lessons lesson_8_ladder_shim)

# The same kernels as nvcc compiles them, under the interpreter.
if(EFFNET_CUDA)
  enable_language(CUDA)
  include(../../simulator/ptx/compile.cmake)
  set(EFFNET_NVCC_FLAGS $CACHE{EFFNET_NVCC_FLAGS} -lineinfo)
  effnet_ptx(ladder 90 ${kernels} ${CMAKE_CURRENT_SOURCE_DIR}/slips.cu)
  effnet_cuda_objects(effnet_ladder_slips slips.cu)
  add_executable(lesson_8_ladder_ptx ladder_on_interpreter.cpp ${PROJECT_SOURCE_DIR}/apps/lessons/ladder/ladder.cpp)
  effnet_configure(lesson_8_ladder_ptx)
  target_compile_options(lesson_8_ladder_ptx PRIVATE -Og)
  target_link_libraries(lesson_8_ladder_ptx PRIVATE effnet_interpreter effnet_ladder_kernels effnet_ladder_slips effnet_lesson)
  add_dependencies(lesson_8_ladder_ptx effnet_ptx_of_ladder effnet_ptx_of_product_90)
  add_dependencies(lessons lesson_8_ladder_ptx)

  add_test(NAME lesson_8_names_the_lines_of_a_race COMMAND lesson_8_ladder_ptx --racy)
  set_tests_properties(lesson_8_names_the_lines_of_a_race PROPERTIES PASS_REGULAR_EXPRESSION
                       "writes at slips.cu:[0-9]+\n[^\n]* = weight[^\n]*\n[^\n]*reads[^\n]*\n[^\n]* = filter")
  # For each of 240 channels, 24 whole warps and one of 16 lanes store into one bank: 24 x 31 + 15 conflicts.
  add_test(NAME lesson_8_counts_by_line COMMAND lesson_8_ladder_ptx --conflicting)
  set_tests_properties(lesson_8_counts_by_line PROPERTIES PASS_REGULAR_EXPRESSION
                       "local store +for .*shared store +sum = 0. +6000 +- +- +182160\n")
endif()

# A lesson checks its own claims. The ladder on a card ends with status 77 if there is none.
get_target_property(lessons lessons MANUALLY_ADDED_DEPENDENCIES)
foreach(lesson ${lessons})
  add_test(NAME ${lesson} COMMAND ${lesson})
  set_tests_properties(${lesson} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
add_test(NAME lesson_8_notices_wrong_kernels COMMAND lesson_8_ladder_shim --wrong-kernels)
