#!/usr/bin/env bash
# scripts/fuzz.sh [SECONDS [TARGET...]]: runs the parsers' libFuzzer targets under ASan and UBSan, all or those named.
# With no SECONDS, each makes a short run from a fixed seed. An input that fails is left in build/fuzz.
# WICK_PRESET chooses the build of wick that the targets onnx and tokenizer link.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

all_targets=(safetensors index npy npz torch gguf idx onnx tokenizer exif binary)
length=(-seed=1 -runs=10000)
if (($# > 0)); then
  [[ $1 =~ ^[1-9][0-9]*$ ]] || die "the first argument is the seconds per target, such as 600"
  length=("-max_total_time=$1")
  shift
fi
(($# > 0)) || set -- "${all_targets[@]}"
for target; do
  [[ " ${all_targets[*]} " == *" $target "* ]] || die "there is no target $target; choose from: ${all_targets[*]}"
done

require_build_tools clang libclang-rt-dev python3
# ONNX models and tokenizers make tensors, so their targets take the rest of wick from an ordinary build.
wick_build=""
if [[ " $* " == *" onnx "* || " $* " == *" tokenizer "* ]]; then
  require libpcre2-dev libutf8proc-dev
  configure
  build_targets wick wick_onnx
  wick_build=$PWD/$build
fi
build=build/fuzz
cmake -S tests/fuzz -B "$build" -DCMAKE_CXX_COMPILER=clang++ "-DWICK_BUILD=$wick_build"
build_targets
python3 tests/fuzz/seeds.py "$build/seeds"

# Like g++ 12's ThreadSanitizer, clang 14's ASan fails at random under the address randomisation of newer kernels.
launch=()
if setarch --addr-no-randomize true 2>/dev/null; then launch=(setarch --addr-no-randomize); fi

for target; do
  program=("$build/$target")
  [[ -x $build/$target ]] || program=("$build/tensor_file" "--parser=$target")
  corpus=$build/corpus/$target log=$build/$target.log
  rm -rf "$corpus"
  mkdir -p "$corpus"
  if ! "${launch[@]}" "${program[@]}" "${length[@]}" -max_len=8192 -timeout=30 "-artifact_prefix=$build/$target-" \
    "$corpus" "$build/seeds/$target" 2>"$log"; then
    tail -n 60 "$log"
    die "fuzzing $target found a fault; the whole output is in $log"
  fi
  say "$target: $(tail -n 1 "$log")"
done
