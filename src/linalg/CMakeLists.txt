# wick::linalg. It needs no library that the core does not, since cuSOLVER and cuFFT are opened at run time.

find_package(Eigen3 3.4 REQUIRED NO_MODULE)

file(GLOB eigen_sources CONFIGURE_DEPENDS eigen/*.cpp)
wick_add_sealable(wick_linalg_eigen ${eigen_sources})
target_link_libraries(wick_linalg_eigen PRIVATE Eigen3::Eigen)
target_compile_definitions(wick_linalg_eigen PRIVATE EIGEN_DONT_PARALLELIZE EIGEN_NO_IO)
# Otherwise each product of complex numbers checks for infinities, which makes a transform several times slower.
target_compile_options(wick_linalg_eigen PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range>)
# Sanitizers would make Eigen the slowest part of their builds.
set_target_properties(wick_linalg_eigen PROPERTIES WICK_UNSANITIZED ON)
wick_seal(wick_linalg_eigen TARGETS wick_linalg_eigen GLOBAL _ZN4wick* !*Eigen*)
# The tests use this object too, and Makefiles order that only by target.
add_custom_target(wick_linalg_sealed DEPENDS ${sealed})
set(wick_linalg_sealed_object ${sealed} PARENT_SCOPE)

# The tests link these objects beside the library's own.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(wick_linalg_objects OBJECT ${sources})
wick_set_options(wick_linalg_objects)

add_library(wick_linalg $<TARGET_OBJECTS:wick_linalg_objects> ${sealed})
add_library(wick::linalg ALIAS wick_linalg)
add_dependencies(wick_linalg wick_linalg_sealed)
wick_set_library_options(wick_linalg)
target_link_libraries(wick_linalg PUBLIC wick::wick)

# A project that holds wick, and does not install it, builds this component only if it links it.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT WICK_INSTALL)
  set_target_properties(wick_linalg wick_linalg_objects wick_linalg_eigen PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
