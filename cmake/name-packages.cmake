# pip must not install system packages. So before its build looks for a compiler, this names all that are missing.
option(EFFNET_NAME_PACKAGES "Stop if a package of debian-packages.txt is missing" ON)
if(NOT EFFNET_NAME_PACKAGES)
  return()
endif()

set(groups build)
if(NOT EXISTS "${Python_INCLUDE_DIR}/Python.h")
  list(APPEND groups python)
endif()
execute_process(COMMAND sh ${CMAKE_CURRENT_LIST_DIR}/install-packages --name ${groups} OUTPUT_VARIABLE needed)
execute_process(COMMAND sh ${CMAKE_CURRENT_LIST_DIR}/install-packages --name optional OUTPUT_VARIABLE optional)
if(needed)
  message(FATAL_ERROR "effnet needs system packages that are missing. As root, run:\n"
                      " apt-get update && apt-get install${needed}${optional}\n"
                      "If you have these libraries elsewhere, give pip --config-settings cmake.define.EFFNET_NAME_PACKAGES=OFF")
elseif(optional)
  message(WARNING "effnet leaves out the parts that need:${optional}")
endif()
