#!/usr/bin/env bash
# Installs what is missing, builds wick, gets Fashion-MNIST and trains on it, on the GPU where there is one.
# Arguments go to train_fashion_mnist, as in `scripts/demo.sh --device cpu --epochs 3`.

started_in=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

own_data=$PWD/data/fashion-mnist
publisher=https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion
hashes=$PWD/scripts/fashion-mnist.sha256

# has_hash FILE HASH. The hashes are of the unpacked files, since Debian and the publisher pack them differently.
has_hash() { [[ -f $1 && $(gzip --decompress --stdout "$1" 2>/dev/null | sha256sum) == "$2 "* ]]; }

holds_data() {
  local hash name
  while read -r hash name; do
    has_hash "$1/$name.gz" "$hash" || return 1
  done <"$hashes"
}

download_data() {
  local hash name
  mkdir -p "$own_data"
  while read -r -u 3 hash name; do
    name+=.gz
    local file=$own_data/$name
    if has_hash "$file" "$hash"; then continue; fi
    say "Downloading $publisher/$name"
    if ! download "$publisher/$name" "$file.part" || ! has_hash "$file.part" "$hash"; then
      rm -f "$file.part"
      die "could not get $name with the right content; put it in $own_data, or pass --data FOLDER"
    fi
    mv "$file.part" "$file"
  done 3<"$hashes"
}

# Sets `data` to a folder that holds the four files.
find_data() {
  data=$own_data
  if holds_data "$own_data"; then return; fi
  if try_install dataset-fashion-mnist; then
    data=$(dpkg-query --listfiles dataset-fashion-mnist | sed -n 's|/train-images[^/]*$||p')
    if holds_data "$data"; then return; fi
  fi
  say "Using the publisher's files instead."
  data=$own_data
  download_data
}

require_build_tools
if [[ " $* " != *" --data"[\ =]* ]]; then
  find_data
  set -- --data "$data" "$@"
fi
configure
build_targets train_fashion_mnist

program=$PWD/$build/bin/train_fashion_mnist
cd "$started_in"
exec "$program" "$@"
