# shellcheck shell=bash
# Installing and building, for the scripts that source this. It moves to the top of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Tools that come from outside the system's packages are kept here, for every checkout.
cache=${XDG_CACHE_HOME:-${HOME:-$PWD}/.cache}/wick

# For the tests, the benchmarks, the optional components and the examples that use them.
# shellcheck disable=SC2034
optional_packages=(libgtest-dev libbenchmark-dev libpcre2-dev libjpeg-dev libpng-dev libgif-dev libwebp-dev libstb-dev
  libprotozero-dev libutf8proc-dev libopenmpi-dev openmpi-bin python3 gdb)

say() { printf '==> %s\n' "$*"; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

has_command() { command -v "$1" >/dev/null; }

has_debian_package() { [[ $(dpkg-query --show --showformat='${Status}' "$1" 2>/dev/null) == *' ok installed' ]]; }

has_header() {
  local prefixes prefix
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}/usr/local"
  has_command dpkg-query || prefixes+=(/usr)
  for prefix in "${prefixes[@]}"; do
    [[ -e $prefix/include/$1 ]] && return
  done
  return 1
}

# Whether what a Debian package provides is here, from that package or from anywhere else.
has() {
  case $1 in
    g++) has_command "${CXX:-g++}" ;;
    ninja-build) has_command ninja ;;
    cmake | ccache | curl | gdb | git | python3 | shellcheck | clang | clang-*) has_command "$1" ;;
    python3-venv) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
    libeigen3-dev) has_debian_package "$1" || has_header eigen3/Eigen/Core ;;
    zlib1g-dev) has_debian_package "$1" || has_header zlib.h ;;
    libminizip-dev) has_debian_package "$1" || has_header minizip/unzip.h ;;
    nlohmann-json3-dev) has_debian_package "$1" || has_header nlohmann/json.hpp ;;
    libcli11-dev) has_debian_package "$1" || has_header CLI/CLI.hpp ;;
    libpcre2-dev) has_debian_package "$1" || has_header pcre2.h ;;
    libutf8proc-dev) has_debian_package "$1" || has_header utf8proc.h ;;
    libprotozero-dev) has_debian_package "$1" || has_header protozero/pbf_writer.hpp ;;
    libjpeg-dev) has_debian_package "$1" || has_header jpeglib.h ;;
    libpng-dev) has_debian_package "$1" || has_header png.h ;;
    libgif-dev) has_debian_package "$1" || has_header gif_lib.h ;;
    libwebp-dev) has_debian_package "$1" || has_header webp/demux.h ;;
    libstb-dev) has_debian_package "$1" || has_header stb/stb_image.h || has_header stb_image.h ;;
    libopenmpi-dev) has_debian_package "$1" || has_command mpicxx ;;
    openmpi-bin) has_command mpirun ;;
    libgtest-dev) has_debian_package "$1" || has_header gtest/gtest.h ;;
    libbenchmark-dev) has_debian_package "$1" || has_header benchmark/benchmark.h ;;
    *) has_debian_package "$1" ;;
  esac
}

# Sets `missing` to those of the packages that are not here.
find_missing() {
  local package
  missing=()
  for package; do
    has "$package" || missing+=("$package")
  done
}

# Installs those of the packages that are missing. Where it cannot, it prints the command that would, and fails.
try_install() {
  local missing as_root=()
  find_missing "$@"
  ((${#missing[@]} > 0)) || return 0

  local obstacle=""
  if ! has_command apt-get; then
    obstacle="this is not Debian or Ubuntu"
  elif [[ $(id -u) != 0 ]]; then
    as_root=(sudo)
    # With no terminal, nobody could answer a password prompt.
    if ! has_command sudo || { [[ ! -t 0 ]] && ! sudo -n true 2>/dev/null; }; then obstacle="that needs root"; fi
  fi

  if [[ -z $obstacle ]]; then
    say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
    # One unreachable source fails the update, though the others may well have what is needed.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" &&
      return
    obstacle="apt-get failed"
  fi
  say "Cannot install ${missing[*]}, since $obstacle. On Debian or Ubuntu, the command is:"
  echo "    sudo apt-get update && sudo apt-get install ${missing[*]}"
  return 1
}

require() { try_install "$@" || die "packages are missing; install them as shown above, then run this again"; }

# download URL FILE
download() {
  if ! has curl && has_command wget; then
    wget --quiet --timeout=30 --tries=3 --output-document="$2" "$1"
  else
    has curl || require curl ca-certificates
    curl --fail --silent --show-error --location --connect-timeout 30 --retry 2 --output "$2" "$1"
  fi
}

# use_python_tools NAME REQUIREMENT...: puts programs from PyPI first on PATH, installing them only once.
use_python_tools() {
  local folder=$cache/$1
  shift
  if [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]]; then
    require python3-venv
    say "Installing with pip, into $folder: $*"
    { python3 -m venv --clear "$folder" && "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"; } ||
      die "pip failed; the command is: python3 -m pip install ${*@Q}"
    echo "$*" >"$folder/installed"
  fi
  PATH=$folder/bin:$PATH
}

# The packages that tests compare wick's files with. Those tests are skipped without them.
use_python_references() {
  use_python_tools references numpy==2.4.6 safetensors==0.8.0 pillow==13.0.0 tensorboard==2.22.0 onnx==1.24.0 \
    gguf==0.19.0 tokenizers==0.23.3
}

# is_older VERSION WANTED
is_older() { ! printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet; }

# Makes sure of what every build needs, and of the packages given.
require_build_tools() {
  local needed=(g++ cmake libeigen3-dev zlib1g-dev libminizip-dev nlohmann-json3-dev libcli11-dev "$@") missing
  local for_speed=(ccache)
  if has_command make; then for_speed=(ninja-build ccache); else needed+=(ninja-build); fi
  if ! try_install "${needed[@]}" "${for_speed[@]}"; then
    find_missing "${needed[@]}"
    ((${#missing[@]} == 0)) || die "${missing[*]} must be installed first; see the command above"
    say "Going on without, which only makes builds slower."
  fi

  local version
  read -r _ _ version < <(cmake --version)
  if is_older "$version" 3.25; then
    say "CMake $version is too old; wick needs 3.25."
    use_python_tools cmake 'cmake>=3.25,<4'
  fi
  version=$("${CXX:-g++}" -dumpversion)
  if is_older "$version" 11; then
    die "${CXX:-g++} $version lacks C++20; install g++ 11 or later, and name it in CXX"
  fi
}

on_if_present() { if has "$1"; then echo ON; else echo OFF; fi; }

cached_value() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt" 2>/dev/null || true; }

# configure [PRESET [FOLDER [OPTION...]]]: sets `build` to the folder, which by default is the preset's own. The default
# preset is WICK_PRESET, else native where there is a GPU, else release.
configure() {
  local preset=${1:-${WICK_PRESET:-}}
  if [[ -z $preset ]]; then
    preset=release
    if nvidia-smi --list-gpus >/dev/null 2>&1; then preset=native; fi
  fi
  build=${2:-build/$preset}

  local generator options=()
  generator=$(cached_value CMAKE_GENERATOR)
  [[ -n $generator ]] || has ninja-build || generator="Unix Makefiles"
  # The demo needs neither library, and must not stop for want of one.
  if [[ $preset != ?san ]]; then
    options+=("-DWICK_BUILD_TESTS=$(on_if_present libgtest-dev)" "-DWICK_BUILD_BENCH=$(on_if_present libbenchmark-dev)")
  fi

  say "Configuring $build"
  cmake --preset "$preset" -G "${generator:-Ninja}" -B "$build" "${options[@]}" "${@:3}"
}

# Builds the targets given, or everything.
build_targets() {
  say "Building ${*:-everything} in $build"
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}"
  if [[ $(cached_value WICK_CUDA) == AUTO && -z $(cached_value CMAKE_CUDA_COMPILER) ]]; then
    say "This build has the CPU back end only. For the GPU, install the CUDA toolkit, 12 or later" \
      "(https://developer.nvidia.com/cuda-downloads), put its nvcc on PATH and run this again."
  fi
}

# Runs ctest with the arguments given, and ends with the count of test cases.
run_tests() {
  local report=$PWD/$build/test-report.xml status=0
  rm -f "$report"
  say "Testing $build"
  ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error --timeout 900 \
    --output-junit "$report" --test-output-size-passed 100000 --test-output-truncation head "$@" || status=$?
  [[ ! -f $report ]] || awk -f scripts/count_tests.awk "$report"
  return "$status"
}
