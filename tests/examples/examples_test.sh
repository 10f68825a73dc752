#!/usr/bin/env bash
# examples_test.sh FOLDER: runs the example programs in FOLDER as a user would, on the best device.

set -euo pipefail
bin=$1
data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT
# shellcheck source=tests/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"

# repeat COUNT OCTAL_BYTE
repeat() { head -c "$1" /dev/zero | tr '\0' "\\$2"; }

# 130 images, so the last batch is short: 65 with a white top, of class 3, and 65 with a white bottom, of class 9.
images() {
  printf '\0\0\10\3\0\0\0\202\0\0\0\34\0\0\0\34'
  repeat 392 377 >"$data/white"
  repeat 392 0 >"$data/black"
  for _ in {1..65}; do cat "$data/white" "$data/black"; done
  for _ in {1..65}; do cat "$data/black" "$data/white"; done
}
labels() {
  printf '\0\0\10\1\0\0\0\202'
  repeat 65 3
  repeat 65 "${1:-11}"
}

for program in hello train_fashion_mnist pipeline offload burgers; do
  expect 0 "Usage: $program " "$program" --help
  expect 2 "Usage|--help" "$program" --nonsense
  expect 1 "^$program: .*tpu" "$program" --device tpu
  expect 1 "$program: .*(CUDA|GPU|cuda:99)" "$program" --device cuda:99
done

expect 0 'first sum.*cpu .*(No GPU: |cuda:0 ).*\) = -?[0-9]' hello

train=(train_fashion_mnist --data "$data" --curves "$data/curves")
expect 1 "no \"$data/train-images.*--data" "${train[@]}"
images >"$data/train-images-idx3-ubyte"
labels | gzip >"$data/train-labels-idx1-ubyte.gz"
images | gzip >"$data/t10k-images-idx3-ubyte.gz"
labels >"$data/t10k-labels.idx1-ubyte"
expect 0 $'\nepoch 3/3 +loss 0\\.[0-9]{4} +accuracy 1.0000 +[0-9]+ images/s\ntest accuracy 1.0000$' \
  "${train[@]}" --epochs=3 --seed 5 --model mlp --log "$data/log"
expect 2 '--model is "rnn", but must be mlp or cnn' "${train[@]}" --model rnn

# holds DESCRIPTION COMMAND...
holds() {
  "${@:2}" && return
  printf 'FAILED: %s\n\n' "$1"
  failures=$((failures + 1))
}
holds 'the CSV has the last epoch' grep -q '^3,[0-9.e-]*,[0-9.e-]*,1$' "$data/curves.csv"
holds 'the SVG has three curves' test "$(grep -c '<polyline.*#0072b2' "$data/curves.svg")" = 3
holds 'the log has every step' test "$(grep -c '^"batch_loss",[1-6],' "$data/log/scalars.csv")" = 6
holds 'the log has the last epoch' grep -q '^"test_accuracy",6,1,' "$data/log/scalars.csv"

cnn=("${train[@]}" --model cnn --epochs 4)
expect 0 'test accuracy' "${cnn[@]}" --checkpoint "$data/unbroken"
# A pipe that nobody reads yet holds the run at its first curves, so the signal always comes in time.
mkfifo "$data/held.csv"
"$bin/train_fashion_mnist" "${cnn[@]:1}" --checkpoint "$data/resumed" --curves "$data/held" >"$data/output" 2>&1 &
while kill -0 $! && ! grep -q '^epoch 1/' "$data/output"; do sleep 0.05; done
kill -INT $!
exec 3<>"$data/held.csv"
status=0
wait $! || status=$?
holds 'Ctrl-C ends the run with 130' test "$status" = 130
expect 0 'Resuming .* after step 2.*epoch 2/4' "${cnn[@]}" --checkpoint "$data/resumed"
holds 'a resumed run equals an unbroken one' cmp "$data/unbroken" "$data/resumed"
expect 0 $'after step 8\n[^\n]*\ntest accuracy [.0-9]+$' "${cnn[@]}" --checkpoint "$data/resumed"
expect 1 'resumed.*does not fit' "${train[@]}" --checkpoint "$data/resumed"
expect 1 'no/folder.*cannot be written' "${train[@]}" --checkpoint "$data/no/folder"

expect 2 '--epochs is "0"' "${train[@]}" --epochs 0
expect 2 '--seed is "1x"' "${train[@]}" --seed 1x
expect 2 '--epochs needs a value' "${train[@]}" --epochs
labels 12 >"$data/t10k-labels.idx1-ubyte"
expect 1 't10k-labels.*labels from 0 to 9' "${train[@]}"
truncate --size 5000 "$data/train-images-idx3-ubyte"
expect 1 'train-images-idx3-ubyte" is cut off' "${train[@]}"

# An untrained network is off by 0.6, so this short run shows that training works.
expect 0 $'solution.svg\nrelative error 0\\.[0-4][0-9]+$' burgers --adam 200 --lbfgs 20 --points 256 --out "$data/burgers"
holds 'the plot has both solutions at three times' test "$(grep -cE '>(exact|network)<' "$data/burgers/solution.svg")" = 6

expect 1 'offload: .*needs a GPU' offload --device cpu

expect 2 'must be float or camera' pipeline --input video
expect 0 '^\{"input": "camera".*"pipelined_ms": [0-9.]+, .*\}$' pipeline --device cpu --frames 1 --input camera --json

((failures == 0))
