if(NOT EFFNET_LESSONS)
  return()
endif()

# The ladder's kernels, compiled for the host shim as the back end's are.
get_property(kernels GLOBAL PROPERTY EFFNET_LADDER_KERNELS)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
if(EFFNET_MY_KERNEL) # a reader's names may be the rungs' own
  set_source_files_properties(${EFFNET_MY_KERNEL} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -g)
endif()
add_executable(lesson_8_ladder_shim ladder_on_shim.cpp ${PROJECT_SOURCE_DIR}/apps/lessons/ladder/ladder.cpp ${kernels})
effnet_configure(lesson_8_ladder_shim)
target_include_directories(lesson_8_ladder_shim BEFORE PRIVATE ../../simulator/shim/include)
target_compile_options(lesson_8_ladder_shim PRIVATE $<TARGET_PROPERTY:effnet_shim,COMPILE_OPTIONS> -Og)
target_link_libraries(lesson_8_ladder_shim PRIVATE effnet_shim effnet_layers)
add_dependencies(lessons lesson_8_ladder_shim)

# A lesson checks its own claims. The ladder on a card ends with status 77 if there is none.
get_target_property(lessons lessons MANUALLY_ADDED_DEPENDENCIES)
foreach(lesson ${lessons})
  add_test(NAME ${lesson} COMMAND ${lesson})
  set_tests_properties(${lesson} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
add_test(NAME lesson_8_notices_wrong_kernels COMMAND lesson_8_ladder_shim --wrong-kernels)
