# wick::distributed, the only part of wick that needs MPI. Without it, every group is a group of one.

set(MPI_CXX_SKIP_MPICXX ON)
if(WICK_MPI STREQUAL "AUTO")
  find_package(MPI 3 COMPONENTS CXX QUIET)
elseif(WICK_MPI)
  find_package(MPI 3 COMPONENTS CXX REQUIRED)
endif()

# The tests link these objects beside the library's own.
add_library(wick_distributed_objects OBJECT)
wick_set_options(wick_distributed_objects)
add_library(wick_distributed $<TARGET_OBJECTS:wick_distributed_objects>)
add_library(wick::distributed ALIAS wick_distributed)
wick_set_library_options(wick_distributed)
target_link_libraries(wick_distributed PUBLIC wick::wick)

set(WICK_HAS_MPI ${MPI_CXX_FOUND} CACHE INTERNAL "")
if(MPI_CXX_FOUND)
  target_sources(wick_distributed_objects PRIVATE mpi_transport.cpp world.cpp)
  target_link_libraries(wick_distributed_objects PUBLIC MPI::MPI_CXX)
  target_link_libraries(wick_distributed PRIVATE MPI::MPI_CXX Threads::Threads)
else()
  message(STATUS "wick::distributed is built without MPI (libopenmpi-dev), so it runs one process only")
  target_sources(wick_distributed_objects PRIVATE absent.cpp)
endif()
