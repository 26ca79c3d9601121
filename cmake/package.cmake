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
set_target_properties(effnet_shared PROPERTIES OUTPUT_NAME effnet EXPORT_NAME effnet VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}) # beside effnet-dicom
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/apps/effnet.h ${PROJECT_BINARY_DIR}/include/effnet/effnet.h SYMBOLIC)

set(programs effnet)
if(TARGET effnet-dicom)
  # effnet's code looks for it in its own folder, and that code is in both the command and the library.
  list(APPEND programs effnet-dicom)
  install(TARGETS effnet-dicom DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

if(EFFNET_PORTABLE)
  # RPATH, unlike RUNPATH, also serves the libraries of libraries. libcurl stays the system's: it knows the certificates.
  foreach(target ${programs} effnet_shared)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/effnet")
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  install(TARGETS ${programs} RUNTIME_DEPENDENCY_SET needed)
  install(RUNTIME_DEPENDENCY_SET needed DESTINATION ${CMAKE_INSTALL_LIBDIR}/effnet
          PRE_EXCLUDE_REGEXES "^ld-linux" "^libcurl" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z|ssl|crypto)\\.so")
else()
  install(TARGETS ${programs})
endif()

install(TARGETS effnet_shared EXPORT effnet)
install(DIRECTORY kernels tensor layers optim models data apps DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/effnet
        FILES_MATCHING PATTERN "*.h" REGEX "/(kernels/(cpu|cuda)|data/image/(formats|dicom)|apps/(bench/cuda|cli|lessons|recipes|effnet.h))$" EXCLUDE)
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
  include(CPack)
endif()
