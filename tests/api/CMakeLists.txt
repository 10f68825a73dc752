# It needs only wick's public targets, so a project that has found an installed wick can add this folder too.

add_executable(api_uses main.cpp)
target_compile_options(api_uses PRIVATE -O0)
target_link_libraries(api_uses PRIVATE wick::wick wick::distributed)
if(TARGET wick::image)
  target_link_libraries(api_uses PRIVATE wick::image)
  target_compile_definitions(api_uses PRIVATE HAS_IMAGE)
endif()
find_package(Eigen3 3.4 QUIET NO_MODULE)
if(TARGET Eigen3::Eigen)
  target_link_libraries(api_uses PRIVATE Eigen3::Eigen)
  target_compile_definitions(api_uses PRIVATE HAS_EIGEN)
endif()
