# Each NAME_fuzz.cpp is a libFuzzer target for one of the parsers that read users' files:
#
#   CXX=clang++ cmake -B build/fuzz -G Ninja -DEFFNET_TESTS=ON -DEFFNET_FUZZ=ON -DEFFNET_CUDA=OFF
#   cmake --build build/fuzz --target safetensors_fuzz
#   mkdir -p build/fuzz/corpus
#   build/fuzz/bin/safetensors_fuzz -max_total_time=60 build/fuzz/corpus tests/fuzz/seeds/safetensors
option(EFFNET_FUZZ "Build the fuzzers, with AddressSanitizer and UBSan (needs clang)" OFF)

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
set(parsers "")
foreach(name study data models tensor)
  if(TARGET effnet_${name})
    list(APPEND parsers effnet_${name})
  endif()
endforeach()

if(NOT EFFNET_FUZZ)
  # Compiled and linted all the same, so that they keep up with the code.
  add_library(fuzz_sources OBJECT ${sources})
  effnet_configure(fuzz_sources)
  set_target_properties(fuzz_sources PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(fuzz_sources PRIVATE ${parsers})
  return()
endif()

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "EFFNET_FUZZ needs clang: configure a fresh folder with CXX=clang++")
endif()

set(sanitizers -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
foreach(library ${parsers})
  target_compile_options(${library} PUBLIC ${sanitizers} PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS)
  target_link_options(${library} PUBLIC ${sanitizers})
endforeach()

foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  effnet_configure(${name})
  target_link_libraries(${name} PRIVATE ${parsers})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
