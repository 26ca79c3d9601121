effnet_library(optim *.cpp)
target_link_libraries(effnet_optim PUBLIC effnet_layers)

option(EFFNET_MPI "Train on several processes, where MPI is found" ON)
if(EFFNET_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(EFFNET_MPI AND MPI_C_FOUND)
  effnet_plugin(mpi OF effnet_optim SOURCE mpi/plugin.cpp LINKS MPI::MPI_C)
  target_compile_definitions(effnet-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set_property(TARGET effnet_optim PROPERTY EFFNET_LAUNCHER ${MPIEXEC_EXECUTABLE}) # for the tests
endif()
