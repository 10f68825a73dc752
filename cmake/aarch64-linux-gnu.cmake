# A toolchain file for 64-bit Arm, with Debian's g++-aarch64-linux-gnu. ctest runs the programs under qemu-user.
# The libraries come from :arm64 packages; see docs/installing.md.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
# A loader works only with its own C library, so the cross compiler's must not meet that of libc6:arm64.
if(NOT EXISTS /lib/ld-linux-aarch64.so.1)
  list(APPEND CMAKE_CROSSCOMPILING_EMULATOR -L /usr/aarch64-linux-gnu)
endif()
