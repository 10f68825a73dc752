add_library(wick_example_support STATIC command_line.cpp common_flags.cpp progress_bar.cpp text_file.cpp)
wick_set_options(wick_example_support)
target_link_libraries(wick_example_support PUBLIC wick::wick)

# An example is NAME.cpp or a folder NAME. Further arguments are libraries.
function(wick_add_example name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}.cpp ${name}/*.cpp)
  add_executable(${name} ${sources})
  wick_set_options(${name})
  target_link_libraries(${name} PRIVATE wick_example_support ${ARGN})
endfunction()

wick_add_example(hello)

wick_add_example(train_fashion_mnist)

wick_add_example(pipeline)
