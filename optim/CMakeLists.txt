option(EFFNET_MPI "Train on several processes, where MPI is found" ON)
if(EFFNET_MPI)
  find_package(MPI COMPONENTS C)
endif()

if(EFFNET_MPI AND MPI_C_FOUND)
  effnet_library(optim *.cpp mpi/calls.cpp)
  target_link_libraries(effnet_optim PRIVATE MPI::MPI_C)
  target_compile_definitions(effnet_optim PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set_property(TARGET effnet_optim PROPERTY EFFNET_LAUNCHER ${MPIEXEC_EXECUTABLE}) # for the tests
else()
  effnet_library(optim *.cpp mpi/absent.cpp)
endif()
target_link_libraries(effnet_optim PUBLIC effnet_layers)
