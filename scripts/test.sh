#!/usr/bin/env bash
# Installs what is missing, builds wick and runs its tests. Arguments go to ctest, as in `scripts/test.sh -R tensor`.
# WICK_PRESET chooses another preset from CMakePresets.json.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

require_build_tools libgtest-dev libbenchmark-dev
configure
build_targets
run_tests "$@"
