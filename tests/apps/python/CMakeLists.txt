if(NOT TARGET effnet_python)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter) # the one that apps/python has found
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONPYCACHEPREFIX=${CMAKE_CURRENT_BINARY_DIR}/bytecode
                EFFNET_COMMAND=$<TARGET_FILE:effnet>)
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  string(REGEX REPLACE ".*/test_(.*)\\.py" "python: \\1" name ${file})
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${file})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 900)
endforeach()
