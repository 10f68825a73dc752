# Finds the CUDA toolkit and settles the architectures. Sets WICK_HAS_CUDA.

set(WICK_HAS_CUDA OFF)
if(NOT WICK_CUDA STREQUAL OFF)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75 80-real 86-real 89-real 90-real 100-real 120-real)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  set(WICK_HAS_CUDA ON)
endif()
