# Installs the libraries and the wick program, with a CMake package and pkg-config files that hold wherever the whole
# folder is moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/wick)
set(generated ${PROJECT_BINARY_DIR}/package_files)
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# wick_install_library(TARGET NAME DESCRIPTION [REQUIRES module...] [LIBS flag...])
# NAME follows wick::. The lists are what pkg-config must add to a static library.
function(wick_install_library target name description)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "REQUIRES;LIBS")
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} EXPORT ${target} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${target} NAMESPACE wick:: FILE ${name}-targets.cmake DESTINATION ${package_dir})

  if(BUILD_SHARED_LIBS)
    set(arg_REQUIRES "")
    set(arg_LIBS "")
  endif()
  if(NOT target STREQUAL wick)
    list(PREPEND arg_REQUIRES "wick = ${PROJECT_VERSION}")
  endif()
  list(JOIN arg_REQUIRES ", " requires)
  list(PREPEND arg_LIBS -l${target})
  list(JOIN arg_LIBS " " libraries)
  string(REPLACE _ - module ${target})
  configure_file(cmake/wick.pc.in ${generated}/${module}.pc @ONLY)
  install(FILES ${generated}/${module}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

list(TRANSFORM wick_system_libraries REPLACE "^([^/-].*)$" "-l\\1" OUTPUT_VARIABLE system_flags)
wick_install_library(wick wick "${PROJECT_DESCRIPTION}" LIBS ${system_flags} ${CMAKE_THREAD_LIBS_INIT})
if(TARGET wick_image)
  wick_install_library(wick_image image "JPEG and PNG files for wick" REQUIRES libjpeg libpng)
endif()
set(mpi_libraries "")
if(WICK_HAS_MPI)
  # Each MPI names its pkg-config module differently.
  get_directory_property(mpi_libraries DIRECTORY src/distributed/mpi DEFINITION MPI_CXX_LIBRARIES)
endif()
wick_install_library(wick_distributed distributed "Data-parallel training for wick" LIBS ${mpi_libraries})

if(TARGET wick_cli)
  if(BUILD_SHARED_LIBS)
    set_target_properties(wick_cli PROPERTIES INSTALL_RPATH $ORIGIN/${libraries_from_programs})
  endif()
  install(TARGETS wick_cli)
endif()
install(DIRECTORY include/wick TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

configure_file(cmake/wick-config.cmake.in ${generated}/wick-config.cmake @ONLY)
# No release removes or changes a public name.
write_basic_package_version_file(${generated}/wick-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/wick-config.cmake ${generated}/wick-config-version.cmake DESTINATION ${package_dir})
