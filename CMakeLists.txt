cmake_minimum_required(VERSION 3.22)
if(SKBUILD) # pip is building a wheel
  include(cmake/name-packages.cmake)
endif()
project(effnet VERSION 0.1.0 DESCRIPTION "Train and run EfficientNet from C++" LANGUAGES C CXX)

option(EFFNET_TESTS "Build the tests" OFF)
option(EFFNET_BENCHMARKS "Build the benchmarks" OFF)
option(EFFNET_PYTHON "Build the Python package" OFF)
option(EFFNET_WERROR "Treat compiler warnings as errors" OFF)
include(CMakeDependentOption)
cmake_dependent_option(EFFNET_LESSONS "Build the lessons, as the tests always do" OFF "NOT EFFNET_TESTS" ON)

include(GNUInstallDirs)
include(cmake/targets.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB 2021 REQUIRED)
find_package(PkgConfig REQUIRED)

# Each folder uses only those before it.
foreach(folder kernels tensor layers optim models data apps)
  effnet_expose_headers(${folder})
  add_subdirectory(${folder})
endforeach()

include(cmake/package.cmake)

if(EFFNET_PYTHON)
  add_subdirectory(apps/python)
endif()

if(EFFNET_LESSONS)
  add_subdirectory(apps/lessons)
endif()

if(EFFNET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(EFFNET_BENCHMARKS)
  add_subdirectory(bench)
endif()
