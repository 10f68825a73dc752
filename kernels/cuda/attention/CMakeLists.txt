# Hopper's group products need the target sm_90a, which runs on the same GPUs as sm_90. The flags are a folder's own.
string(REPLACE "arch=compute_90,code=sm_90 " "arch=compute_90a,code=sm_90a " CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")
wick_add_kernels(wick_attention_kernels)
