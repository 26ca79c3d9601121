# Installs effnet, then builds and runs an outside project against it.
set(work ${BUILD}/package-test)
set(effnet ${work}/prefix/bin/effnet)
file(REMOVE_RECURSE ${work})
file(MAKE_DIRECTORY ${work})

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${work} COMMAND_ERROR_IS_FATAL ANY OUTPUT_VARIABLE output)
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect pattern)
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "expected ${pattern} in:\n${output}")
  endif()
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/prefix)
run(${CMAKE_COMMAND} -S ${SOURCE}/tests/package/outside -B outside -DCMAKE_PREFIX_PATH=${work}/prefix
    -DCMAKE_CXX_COMPILER=${COMPILER} -DPAGE=${SOURCE}/docs/library.md)
execute_process(COMMAND ${CMAKE_COMMAND} --build ${work}/outside COMMAND_ERROR_IS_FATAL ANY)

run(outside/own_model)
expect("loss 0\\.0")
run(outside/lion)
expect("loss 0\\.0")

execute_process(COMMAND ${effnet} fetch RESULT_VARIABLE unreachable)
if(unreachable AND NOT "$ENV{CI}" STREQUAL "true")
  message("SKIPPED: the other examples need the hub")
  return()
endif()
run(outside/fine_tune ${SOURCE}/tests/apps/cli/version_1/data)
expect("Accuracy.*0\\.png")
run(outside/own_loop ${SOURCE}/tests/apps/cli/version_1/data)
run(${effnet} eval mine.safetensors ${SOURCE}/tests/apps/cli/version_1/data --json)
expect("\"count\": 4")
