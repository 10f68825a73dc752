#!/usr/bin/env bash
# seq2seq_test.sh PROGRAM: teaches it on the CPU to read numbers backwards, and gives it awkward files.

set -euo pipefail
export LC_ALL=C.UTF-8
program=$(realpath "$1")
scripts=$(realpath "$(dirname "$0")/../../scripts")
data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT
cd "$data"
failures=0

# expect STATUS PATTERN COMMAND [ARGUMENT...]: the pattern is a regular expression over all that the program prints.
expect() {
  local status=0 output
  output=$("$program" "$3" --device cpu "${@:4}" 2>&1) || status=$?
  if ((status == $1)) && [[ $output =~ $2 ]]; then return; fi
  printf 'FAILED: %s\nwanted status %s and /%s/, got status %s and:\n%s\n\n' "${*:3}" "$1" "$2" "$status" "$output"
  failures=$((failures + 1))
}

# A dictionary in CMUdict's form. Its words are the numbers up to 340 in the digits a, b, é and ж, each listed twice.
awk 'BEGIN {
  split("a b é ж", digit); split("ONE TWO THREE FOUR", name)
  for (copy = 0; copy < 2; copy++) for (i = 1; i <= 340; i++) {
    word = said = ""
    for (n = i; n > 0; n = int((n - 1) / 4)) { word = word digit[(n - 1) % 4 + 1]; said = " " name[(n - 1) % 4 + 1] said }
    print word (copy ? "(2)" : "") said
  }
}' >dictionary
"$scripts/split_cmudict.sh" . dictionary >/dev/null
if grep --line-regexp --fixed-strings --file test.spellings.txt train.spellings.txt; then
  echo "FAILED: those words are on both sides of the split"
  failures=$((failures + 1))
fi

windows() { printf '\357\273\277' && sed 's/$/\r/' "$1"; }
windows train.spellings.txt >source.txt
{ windows train.phones.txt && printf '\r\n\r\n'; } >target.txt
expect 0 $'612 pairs, from 4 characters to 4 words\nepoch 1/40 .*\nsaved seq2seq.safetensors$' \
  train --source source.txt --target target.txt --width 32 --layers 1 --dropout 0 --batch-size 32 --lr 0.02 --epochs 40
expect 0 '^[0-2] of 34 wrong' test --source test.spellings.txt --target test.phones.txt
expect 0 $'^FOUR THREE ONE\n\nONE TWO$' translate aéж '' ' ba '
expect 0 '^ONE THREE TWO$' translate --beams 1 béa
expect 0 '^ONE THREE TWO$' translate --beams 64 béa
expect 0 'does not know, such as "ü": 1' translate aüb ab

expect 1 '"source.txt" and "test.phones.txt" have 612 and 68 lines' train --source source.txt --target test.phones.txt
expect 1 'no pair' train --source /dev/null --target /dev/null
expect 1 'cannot read "absent.txt"' train --source absent.txt --target target.txt
expect 1 'cannot save "absent/m.safetensors"' train --source source.txt --target target.txt --model absent/m.safetensors
expect 1 'no model "absent.safetensors".*seq2seq train' translate --model absent.safetensors ab
expect 1 'source.txt' translate --model source.txt ab
expect 1 'line 2 has 501 symbols' translate a "$(printf 'a%.0s' {1..501})"
expect 2 '--target is needed' train --source source.txt
expect 2 'either --source or lines' translate
for command in train translate test; do expect 0 "^Usage: seq2seq $command " "$command" --help; done

((failures == 0))
