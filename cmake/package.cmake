# effnet::effnet, the library that other programs link, and the rules that install and package everything.

option(EFFNET_PORTABLE "Install the libraries that effnet needs beside it, for a tarball" OFF)

# One shared library of all the folders, so that its users need none of the libraries that it is built on.
get_property(parts GLOBAL PROPERTY effnet_libraries)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(effnet_shared SHARED ${objects})
add_library(effnet::effnet ALIAS effnet_shared)
effnet_configure(effnet_shared)
target_link_libraries(effnet_shared PRIVATE ${parts} PUBLIC nlohmann_json::nlohmann_json)
target_include_directories(effnet_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(effnet_shared PROPERTIES OUTPUT_NAME effnet EXPORT_NAME effnet
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}) # beside its companions
# Its calls to itself are direct, so they cost no look-up, and no other library in the process can take them over.
target_link_options(effnet_shared PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/apps/effnet.h ${PROJECT_BINARY_DIR}/include/effnet/effnet.h SYMBOLIC)

# The command that is installed uses that library, so that a package holds the engine once.
add_executable(effnet_installed $<TARGET_OBJECTS:effnet_commands>)
target_link_libraries(effnet_installed PRIVATE effnet_shared fmt::fmt)
set_target_properties(effnet_installed PROPERTIES OUTPUT_NAME effnet
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/installed)
add_dependencies(effnet_installed effnet) # Ninja may take the target `effnet` to mean this file
get_property(companions GLOBAL PROPERTY effnet_companions)

if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()

if(SKBUILD) # a wheel
  # pip keeps NVIDIA's libraries, which PyTorch brings, in these folders beside effnet's.
  set(nvidia cu13 cublas cudnn nccl)
  list(TRANSFORM nvidia REPLACE ".+" "${origin}/../../nvidia/\\0/lib")
  set_target_properties(effnet_shared PROPERTIES INSTALL_RPATH "${nvidia}")
  set_target_properties(effnet_installed PROPERTIES INSTALL_RPATH ${origin})
  # A library that was found outside the system's folders is used from there.
  set_target_properties(effnet_installed effnet_shared ${companions} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS effnet_installed effnet_shared ${companions} DESTINATION effnet/bin COMPONENT python)
  return()
endif()

set_target_properties(effnet_shared PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(effnet_installed PROPERTIES INSTALL_RPATH ${origin}/${bin_to_lib})

if(EFFNET_PORTABLE)
  # RPATH, unlike RUNPATH, also serves the libraries of libraries.
  foreach(target effnet_installed effnet_shared ${companions})
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${origin}/${bin_to_lib}/effnet)
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  # The linker of a program that uses the library has to be told.
  target_link_options(effnet_shared INTERFACE
                      $<INSTALL_INTERFACE:LINKER:-rpath-link=$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/effnet>)
  set(collect RUNTIME_DEPENDENCY_SET needed)
endif()
install(TARGETS effnet_installed ${collect})
install(TARGETS effnet_shared EXPORT effnet ${collect})
install(TARGETS ${companions} ${collect} DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(EFFNET_PORTABLE)
  # libcurl stays the system's, which gets the fixes to its security.
  install(RUNTIME_DEPENDENCY_SET needed DESTINATION ${CMAKE_INSTALL_LIBDIR}/effnet
          PRE_EXCLUDE_REGEXES "^ld-linux" "^libcurl" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z|ssl|crypto)\\.so")
endif()

install(DIRECTORY kernels tensor layers optim models data apps DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/effnet
        FILES_MATCHING PATTERN "*.h" REGEX "/(kernels/(cpu|cuda)|data/image/(formats|dicom)|apps/(bench/cuda|cli|lessons|python|recipes|effnet.h))$" EXCLUDE
        PATTERN xgboost EXCLUDE PATTERN protobuf EXCLUDE)
install(FILES apps/effnet.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/effnet)
install(FILES README.md LICENSE models/weights/imagenet_classes.LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(effnet-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT effnet NAMESPACE effnet:: FILE effnet-targets.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/effnet)
install(FILES cmake/effnet-config.cmake ${PROJECT_BINARY_DIR}/effnet-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/effnet)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_PACKAGE_CONTACT "The effnet authors")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, nlohmann-json3-dev")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
  include(CPack)
endif()
