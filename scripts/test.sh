#!/usr/bin/env bash
# Installs what is missing, builds wick and runs its tests. Arguments go to ctest, as in `scripts/test.sh -R tensor`.
# WICK_PRESET chooses another preset from CMakePresets.json. WICK_CONFORMANCE names the folder of a conformance corpus
# to replay too, on the CPU, the fake GPU and a real one.

if [[ ${WICK_CONFORMANCE:-} == [!/]* ]]; then export WICK_CONFORMANCE=$PWD/$WICK_CONFORMANCE; fi

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -d ${WICK_CONFORMANCE:-.} ]] || die "WICK_CONFORMANCE names $WICK_CONFORMANCE, which is not a folder"
require_build_tools "${optional_packages[@]}"
configure
build_targets
run_tests "$@"
