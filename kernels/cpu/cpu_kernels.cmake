# The CPU kernels, built once per instruction set. Appends to wick_object_files.
