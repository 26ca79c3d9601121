find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF REQUIRED)
pkg_check_modules(data_libraries REQUIRED IMPORTED_TARGET libwebpdemux libwebp libexif libxxhash libutf8proc libmd)
find_package(hwy REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
find_library(STB_LIBRARY stb)

effnet_library(data *.cpp */*.cpp image/formats/*.cpp)
target_include_directories(effnet_data SYSTEM PRIVATE ${CSV_INCLUDE_DIR} ${STB_INCLUDE_DIR}
                           $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(effnet_data PUBLIC effnet_tensor PRIVATE JPEG::JPEG PNG::PNG TIFF::TIFF
                      PkgConfig::data_libraries ${CSV_LIBRARY} OpenMP::OpenMP_CXX)
# Debian compiles stb into a library. Elsewhere it is only its headers.
if(STB_LIBRARY)
  target_link_libraries(effnet_data PRIVATE ${STB_LIBRARY})
else()
  target_compile_definitions(effnet_data PRIVATE STB_IMAGE_IMPLEMENTATION STB_IMAGE_WRITE_IMPLEMENTATION)
endif()
# Highway includes this file again for each instruction set.
set_source_files_properties(image/rows.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# GDCM's own package file fails unless its VTK, Java and Python bindings are installed too.
find_path(GDCM_INCLUDE_DIR gdcmImageReader.h PATH_SUFFIXES gdcm-3.2 gdcm-3.1 gdcm-3.0)
option(EFFNET_DICOM "Read DICOM files, where GDCM is found" ON)
if(EFFNET_DICOM AND GDCM_INCLUDE_DIR)
  find_package(ZLIB REQUIRED)
  add_executable(effnet-dicom image/dicom/main.cpp image/dicom/render.cpp)
  effnet_configure(effnet-dicom)
  target_include_directories(effnet-dicom SYSTEM PRIVATE ${GDCM_INCLUDE_DIR})
  foreach(part MSFF DSED Common)
    find_library(GDCM_${part}_LIBRARY gdcm${part} REQUIRED)
    target_link_libraries(effnet-dicom PRIVATE ${GDCM_${part}_LIBRARY})
  endforeach()
  target_link_libraries(effnet-dicom PRIVATE fmt::fmt ZLIB::ZLIB)
  target_compile_definitions(effnet-dicom PRIVATE ZLIB_CONST)
  add_dependencies(effnet_data effnet-dicom)
  target_compile_definitions(effnet_data PRIVATE EFFNET_DICOM_BUILT="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                             EFFNET_DICOM_INSTALLED="${CMAKE_INSTALL_FULL_BINDIR}")
endif()
