# A toolchain file for 64-bit Arm, with Debian's g++-aarch64-linux-gnu. ctest runs the programs under qemu-user.
# The libraries come from :arm64 packages, either installed or unpacked where CMAKE_PREFIX_PATH points.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
