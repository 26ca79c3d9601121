# The Python package. It is assembled in build/python, where it can be imported, and installed from there.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE lacks_nanobind ERROR_QUIET)
if(lacks_nanobind)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/effnet)
file(MAKE_DIRECTORY ${package})

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(CMAKE_UNITY_BUILD OFF) # for nanobind's own sources
nanobind_add_module(effnet_python STABLE_ABI PROTECT_STACK NB_SUPPRESS_WARNINGS NB_DOMAIN effnet ${sources})
effnet_configure(effnet_python)
target_link_libraries(effnet_python PRIVATE effnet::effnet fmt::fmt)
target_compile_definitions(effnet_python PRIVATE EFFNET_VERSION="${PROJECT_VERSION}")
set_target_properties(effnet_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON
                      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/bin)
# With RUNPATH in place of RPATH it would load the system's C++ library even in conda, whose PyTorch needs a newer one.
target_link_options(effnet_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)

file(GLOB scripts CONFIGURE_DEPENDS effnet/*.py effnet/py.typed)
foreach(script ${scripts})
  cmake_path(GET script FILENAME name)
  file(CREATE_LINK ${script} ${package}/${name} SYMBOLIC)
endforeach()

# The types for editors come from the module itself, and those of the settings from the recipe's keys.
set(stubs ${package}/_core.pyi ${package}/_keys.pyi)
add_custom_command(OUTPUT ${stubs} DEPENDS effnet_python stubs/write_stubs.py ${scripts}
                   COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/stubs/write_stubs.py ${package})
add_custom_target(effnet_python_stubs ALL DEPENDS ${stubs})

install(TARGETS effnet_python DESTINATION effnet COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${scripts} ${stubs} DESTINATION effnet COMPONENT python EXCLUDE_FROM_ALL)
