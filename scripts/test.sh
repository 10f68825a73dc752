#!/usr/bin/env bash
# Installs what is missing, builds wick and runs its tests. Arguments go to ctest, as in `scripts/test.sh -R tensor`.
# WICK_PRESET chooses another preset from CMakePresets.json. WICK_CONFORMANCE names the folders of conformance corpora,
# with colons between them, to replay too on the CPU, the fake GPU and a real one.

IFS=: read -ra corpora <<<"${WICK_CONFORMANCE:-}"
for i in "${!corpora[@]}"; do
  [[ ${corpora[i]} == /* ]] || corpora[i]=$PWD/${corpora[i]}
done

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

for corpus in "${corpora[@]}"; do
  [[ -d $corpus ]] || die "WICK_CONFORMANCE names $corpus, which is not a folder"
done
WICK_CONFORMANCE=$(IFS=: && echo "${corpora[*]}")
export WICK_CONFORMANCE
require_build_tools "${optional_packages[@]}"
configure
build_targets
run_tests "$@"
