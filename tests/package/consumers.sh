#!/usr/bin/env bash
# consumers.sh BUILD: builds and runs a user's project, outside the checkout, against wick got in each way: installed
# and then moved, fetched from git, and packed; static and shared; by CMake and pkg-config; with g++ and clang++.
# BUILD is a finished Ninja build of this checkout, static, with the tests, the wick program and all components.

set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source_dir=$(realpath "$here/../..")
build=$(realpath "${1:?give the folder of a finished build}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r "$here/consumer" "$source_dir/tests/cuda/diagnosis/programs/only_asks.cpp" "$scratch"
cd "$scratch"
# A process that starts Open MPI by itself, perhaps as root.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

step() { printf '%3d s  %s\n' "$SECONDS" "$1"; }

fail() {
  printf 'FAILED: %s\n' "$@"
  exit 1
}

# Leaves what the command printed in `output`.
run() { output=$("$@" 2>&1) || fail "$*" "$output"; }

# expect PATTERN COMMAND...
expect() {
  run "${@:2}"
  [[ $output =~ $1 ]] || fail "${*:2} should print /$1/" "$output"
}

# expect_refusal WORDS COMMAND...: CMake wraps its messages, so all white space counts alike.
expect_refusal() {
  if output=$("${@:2}" 2>&1); then fail "${*:2} should fail"; fi
  [[ $(tr -s ' \n' ' ' <<<"$output") == *"$1"* ]] || fail "${*:2} should say: $1" "$output"
}

cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

# What every program must say of the GPU: the same as the build's own.
cause=$({ "$build/bin/wick" doctor --json || true; } | sed -n 's/.*"cause": *"\([a-z_]*\)".*/\1/p')
[[ -n $cause ]] || fail "$build/bin/wick gives no diagnosis"
[[ $cause != built_without_cuda || -z $(cached CMAKE_CUDA_COMPILER) ]] || fail "the GPU back end is not linked"
[[ $cause == none || ${WICK_REQUIRE_GPU:-} != 1 ]] || fail "WICK_REQUIRE_GPU is set, and the cause is $cause"
trained=$'^trained\ncaught\ngpu: '$cause$

install_and_move() {
  run cmake --install "$1" --prefix "$scratch/first-place"
  mv first-place "$2"
  if grep -rlF -e "$scratch" -e "$source_dir" -e "$build" "$2"/lib*/{cmake,pkgconfig}; then
    fail "these files name a folder of the build"
  fi
  expect 'w .*float32' "$2/bin/wick" inspect "$3"
}

# Runs the programs of the consumer built in that folder, whose own files must have got no flag but the standard.
check_consumer() {
  expect "$trained" "$1/train"
  expect '^84 over 1 rank, solved 42, imported 5, token 3, singular$' "$1/components"
  run ninja -C "$1" -t commands -s CMakeFiles/train.dir/train.cpp.o
  local flags
  flags=$(sed -E 's/.*\+\+ (.*) -MD .*/\1/; s/(-isystem |-I)[^ ]+\/include( |$)//; s/-std=gnu\+\+(20|2a)//' <<<"$output")
  [[ -z ${flags// /} ]] || fail "wick exports the flags: $flags"
  run ninja -C "$1" -t deps CMakeFiles/{train.dir/train,components.dir/components}.cpp.o
  [[ $output == *wick/tensor.h* ]] || fail "ninja lists no headers" "$output"
  if grep -E '/(Eigen|nlohmann|minizip|CLI)/|/(cuda[a-z_]*|zlib|png|jpeglib|gif_lib|demux|stb_image|mpi)\.h' <<<"$output"; then
    fail "a user needs these headers"
  fi
  run ninja -C "$1" -t commands -s train
  if grep -E 'cudart|libz\.|minizip| -lz' <<<"$output"; then fail "a user needs a dependency's library"; fi
}

# use_with_cmake PREFIX COMPILER
use_with_cmake() {
  run cmake -S consumer -B "$1-consumer" -G Ninja "-DCMAKE_PREFIX_PATH=$scratch/$1" "-DCMAKE_CXX_COMPILER=$2" \
    -DCMAKE_DISABLE_FIND_PACKAGE_{CUDAToolkit,Eigen3,nlohmann_json,CLI11}=ON
  run cmake --build "$1-consumer"
  check_consumer "$1-consumer"
}

# link_with_pkg_config PREFIX COMPILER MODULES ARGUMENT...: makes ./linked.
link_with_pkg_config() {
  local libraries=("$scratch/$1"/lib*) flags
  run env "PKG_CONFIG_PATH=${libraries[0]}/pkgconfig" pkg-config --cflags --libs "$3"
  read -ra flags <<<"$output"
  run "$2" -std=c++20 "${@:4}" "${flags[@]}" "-Wl,-rpath,${libraries[0]}" -o linked
}

# use_with_pkg_config PREFIX COMPILER LINKER-FLAG: the flag is one under which a linker drops what nothing refers to.
use_with_pkg_config() {
  link_with_pkg_config "$1" "$2" wick consumer/{train,bystander}.cpp
  expect "$trained" ./linked
  link_with_pkg_config "$1" "$2" "wick-image wick-linalg wick-onnx wick-text wick-distributed" "$1-consumer/CMakeFiles/components.dir/components.cpp.o"
  expect '^84 over 1 rank, solved 42, imported 5, token 3, singular$' ./linked
  link_with_pkg_config "$1" "$2" wick "$3" only_asks.cpp
  expect "^${cause/#none/available}$" ./linked
}

step "Fetched from a git URL"
# The working tree, with the changes that are not committed yet.
git init --quiet --bare --initial-branch=main wick.git
snapshot=(git -C "$source_dir" "--git-dir=$scratch/wick.git" --work-tree=. -c user.name=test -c user.email=test@invalid)
"${snapshot[@]}" add --all
"${snapshot[@]}" commit --quiet --no-gpg-sign --no-verify --message Snapshot
launcher="$(python3 -c 'import sys; print(sys.executable)');-S;$here/reuse_object.py;$build;$scratch/fetched/_deps"
same_as_build=()
for name in WICK_{CUDA,UNITY,WERROR} CMAKE_{CXX_COMPILER,CUDA_COMPILER,CUDA_ARCHITECTURES}; do
  [[ -z $(cached "$name") ]] || same_as_build+=("-D$name=$(cached "$name")")
done
run cmake -S consumer -B fetched -G Ninja "-DWICK_URL=file://$scratch/wick.git" "${same_as_build[@]}" \
  "-DCMAKE_"{CXX,CUDA}"_COMPILER_LAUNCHER=$launcher"
# The consumer has chosen no build type.
expect ' -O2 ' ninja -C fetched -t commands wick_cpu_baseline
run cmake --build fetched --parallel "$(nproc)"
grep '^compiling _deps' <<<"$output" || true
check_consumer fetched
run cmake --install fetched --prefix unasked
[[ ! -e unasked ]] || fail "a subproject installs wick unasked"

step "Static, installed and moved"
install_and_move "$build" static weights.npz
use_with_cmake static g++
use_with_pkg_config static clang++ -Wl,--gc-sections
step "A static wick inside a user's shared library"
link_with_pkg_config static g++ wick -shared -fPIC -Wl,--no-undefined only_asks.cpp

step "Requests that the package cannot meet"
mkdir asks
# shellcheck disable=SC2016 # CMake expands it.
printf '%s\n' 'cmake_minimum_required(VERSION 3.25)' 'project(asks CXX)' 'find_package(wick ${REQUEST})' >asks/CMakeLists.txt
ask=(cmake -S asks -B asks/build -G Ninja "-DCMAKE_PREFIX_PATH=$scratch/static")
expect_refusal 'requested version "99"' "${ask[@]}" "-DREQUEST=99;REQUIRED"
expect_refusal 'no component "audio"' "${ask[@]}" "-DREQUEST=REQUIRED;audio"
expect_refusal 'libjpeg-dev' "${ask[@]}" "-DREQUEST=REQUIRED;image" -DCMAKE_DISABLE_FIND_PACKAGE_JPEG=ON
expect_refusal 'libwebp-dev' "${ask[@]}" "-DREQUEST=REQUIRED;image" -DCMAKE_DISABLE_FIND_PACKAGE_LibWebP=ON
run "${ask[@]}" "-DREQUEST=REQUIRED;OPTIONAL_COMPONENTS;image"

step "Shared, with no image library but libjpeg and libpng, installed and moved"
run cmake fetched -DBUILD_SHARED_LIBS=ON -DWICK_INSTALL=ON -DWICK_BUILD_CLI=ON -DWICK_IMAGE=ON -DWICK_STB_INCLUDE_DIR= \
  -DCMAKE_DISABLE_FIND_PACKAGE_{GIF,LibWebP}=ON
run cmake --build fetched --parallel "$(nproc)" --target wick_cli wick_image wick_linalg wick_onnx wick_text wick_distributed
grep '^compiling _deps' <<<"$output" || true
install_and_move fetched shared weights.npz
rm -rf fetched
expect 'SONAME +libwick\.so\.[0-9]+\.[0-9]+' objdump --private-headers shared/lib*/libwick.so
use_with_cmake shared clang++
expect 'NEEDED +libwick\.so' objdump --private-headers shared-consumer/train
use_with_pkg_config shared g++ -Wl,--as-needed
step "The shared libraries export every public name"
link_with_pkg_config shared g++ "wick-image wick-linalg wick-onnx wick-text wick-distributed" "$build"/tests/api/CMakeFiles/api_uses.dir/*.o
run ./linked

step "A sample of wick itself, by clang++"
run cmake -S "$source_dir" -B by-clang -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DWICK_WERROR=ON \
  -DWICK_{CUDA,IMAGE,MPI,UNITY,INSTALL,BUILD_TESTS,BUILD_EXAMPLES,BUILD_BENCH,BUILD_CLI}=OFF -DCMAKE_CXX_COMPILER_LAUNCHER=env
run ninja -C by-clang CMakeFiles/wick_objects.dir/src/ops/create.cpp.o
expect 'GLOBAL +DEFAULT +[0-9]+ _ZN4wick5zeros' readelf --wide --symbols by-clang/CMakeFiles/*/src/ops/create.cpp.o
if [[ $(uname -m) == x86_64 ]]; then run ninja -C by-clang CMakeFiles/wick_cpu_avx2.dir/kernels/cpu/table.cpp.o; fi

step "Packed"
run cpack --config "$build/CPackConfig.cmake" -B packed
listing() { (cd "$1" && find . ! -type d | sort); }
mkdir unpacked
tar --extract --file packed/wick-*.tar.gz --directory unpacked --strip-components 1
diff <(listing static) <(listing unpacked) || fail "the .tar.gz does not hold what is installed"
link_with_pkg_config unpacked g++ wick static-consumer/{CMakeFiles/train.dir/train.cpp.o,libbystander.a}
expect "$trained" ./linked
if command -v dpkg-shlibdeps >/dev/null; then
  dpkg-deb --extract packed/wick_*.deb debian
  diff <(listing static) <(listing debian/usr) || fail "the .deb does not hold what is installed"
  expect 'w .*float32' debian/usr/bin/wick inspect weights.npz
  expect 'libjpeg-dev.*libgif-dev, libwebp-dev.*libc6 .*libstdc\+\+6 ' dpkg-deb --field packed/wick_*.deb Depends
  [[ ! $output =~ cuda|nvidia|eigen|json ]] || fail "the .deb depends on $output"
else
  echo "skipped: the .deb, for want of dpkg-shlibdeps (dpkg-dev)"
fi
step "All passed"
