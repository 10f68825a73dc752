function(wick_add_example name)
  add_executable(${name} ${name}.cpp)
  wick_set_options(${name})
  target_link_libraries(${name} PRIVATE wick::wick ${ARGN})
endfunction()

add_library(wick_example_command_line OBJECT command_line.cpp)
wick_set_options(wick_example_command_line)

wick_add_example(hello)
wick_add_example(train_fashion_mnist wick_example_command_line)
wick_add_example(pipeline wick_example_command_line)
