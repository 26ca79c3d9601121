# What nvcc makes of the kernels for each simulated architecture, in ptx/GROUP/sm_NN of the build folder:
#
#   NAME.ptx     what the interpreter runs
#   NAME.cubin   the machine code that ptxas makes of it, which sass_test.cpp reads
#   NAME.log     what ptxas says of each kernel, such as its number of registers
#   files.txt    each NAME

# effnet_ptx(GROUP ARCHITECTURE FILE...): adds these to the target effnet_ptx_of_GROUP, and makes
# effnet_ptx_of_GROUP_ARCHITECTURE for them alone.
function(effnet_ptx group architecture)
  if(NOT TARGET effnet_ptx_of_${group})
    add_custom_target(effnet_ptx_of_${group})
  endif()
  set(target effnet_ptx_of_${group}_${architecture})
  add_custom_target(${target})
  add_dependencies(effnet_ptx_of_${group} ${target})
  set(folder ${PROJECT_BINARY_DIR}/ptx/${group}/sm_${architecture})
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS} ${CMAKE_CUDA_FLAGS_RELEASE}")
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND flags -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  set(nvcc ${CMAKE_CUDA_COMPILER} -arch=sm_${architecture})
  foreach(file ${ARGN})
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    string(MAKE_C_IDENTIFIER ${name} name)
    set(out ${folder}/${name})
    add_custom_command(
      OUTPUT ${out}.ptx ${out}.cubin ${out}.log
      COMMAND ${nvcc} ${flags} ${EFFNET_NVCC_FLAGS} -I${PROJECT_BINARY_DIR}/include -MD -MF ${out}.d -ptx ${file} -o ${out}.ptx
      COMMAND ${nvcc} -cubin --resource-usage ${out}.ptx -o ${out}.cubin > ${out}.log 2>&1
      DEPENDS ${file}
      DEPFILE ${out}.d
      COMMENT "Building PTX sm_${architecture}/${name}")
    target_sources(${target} PRIVATE ${out}.ptx)
    string(APPEND names "${name}\n")
  endforeach()
  file(CONFIGURE OUTPUT ${folder}/files.txt CONTENT "${names}")
endfunction()
