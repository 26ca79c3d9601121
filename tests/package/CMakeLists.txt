add_test(NAME "package: the examples of docs/library.md build and run against the installed library"
         COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSOURCE=${PROJECT_SOURCE_DIR}
                 -DCOMPILER=${CMAKE_CXX_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
get_directory_property(tests TESTS)
set_tests_properties("${tests}" PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: the other examples need the hub" TIMEOUT 600)
