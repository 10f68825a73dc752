#!/usr/bin/env bash
# scripts/split_cmudict.sh FOLDER [DICTIONARY]: writes {train,test}.{spellings,phones}.txt for the seq2seq example.
# Every tenth word goes to the test files, with all of its pronunciations, so the two share no word.

if [[ $# == 0 || $# -gt 2 || $1 == -* ]]; then
  echo "Usage: scripts/split_cmudict.sh FOLDER [DICTIONARY]. The default is the one in Debian's pocketsphinx-en-us."
  [[ ${1:-} == --help || ${1:-} == -h ]] && exit
  exit 2
fi
folder=$(realpath --canonicalize-missing "$1")
dictionary=$(realpath --canonicalize-missing "${2:-/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict}")

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ $# == 2 || -f $dictionary ]] || require pocketsphinx-en-us
[[ -f $dictionary && -s $dictionary ]] || die "there is no dictionary in \"$dictionary\""
mkdir -p "$folder"
cd "$folder"
# A line is a word and its phones. "word(2)" marks a second pronunciation, and ";;;" or "#" a comment.
LC_ALL=C awk '
  { sub(/\r$/, ""); sub(/ #.*/, "") }
  /^;;;/ || NF < 2 { next }
  {
    word = $1
    sub(/\([0-9]+\)$/, "", word)
    if (!(word in part)) part[word] = ++words % 10 == 0 ? "test" : "train"
    $1 = ""
    print word >(part[word] ".spellings.txt")
    print substr($0, 2) >(part[word] ".phones.txt")
  }' "$dictionary"
wc --lines {train,test}.spellings.txt
