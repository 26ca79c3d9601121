find_package(doctest REQUIRED)
include(${doctest_DIR}/doctest.cmake)
effnet_expose_headers(tests)

effnet_library(test_support support/*.cpp)
set_target_properties(effnet_test_support PROPERTIES UNITY_BUILD OFF)
target_link_libraries(effnet_test_support PUBLIC doctest::doctest)
target_compile_definitions(effnet_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           PRIVATE EFFNET_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

# effnet_register_tests(PROGRAM PREFIX [OPTION...]): each test case becomes a CTest test.
function(effnet_register_tests program prefix)
  doctest_discover_tests(${program} TEST_PREFIX "${prefix}: " ${ARGN} EXTRA_ARGS --skip-status
                         PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()

# effnet_test(NAME LIBRARY...): the program NAME_test, from this folder's *.cpp.
function(effnet_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  effnet_configure(${name}_test)
  target_compile_options(${name}_test PRIVATE -O1)
  target_link_libraries(${name}_test PRIVATE ${ARGN} effnet_test_support)
  effnet_register_tests(${name}_test ${name})
endfunction()

function(effnet_add_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

effnet_add_subfolders()
