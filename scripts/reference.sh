#!/usr/bin/env bash
# Builds the API reference from the public headers. A warning from Doxygen is a failure.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

has_command doxygen || require doxygen
require python3
rm -rf build/reference
mkdir -p build/reference
doxygen docs/Doxyfile
say "The reference starts at build/reference/html/index.html"
