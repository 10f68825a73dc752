#!/usr/bin/env bash
# symbols_test.sh NM STATIC SHARED [COMPONENT...]: no library offers a linker a dependency's symbol, or asks for one of CUDA's.
# Each component is a static library.

set -euo pipefail
nm=$1 static=$2 shared=$3
failures=0

names() { "$nm" --portability "$@" | awk 'NF > 1 && !/:$/ { sub(/@.*/, "", $1); print $1 }' | sort --unique; }

# refuse COMPLAINT NAMES GREP-ARGUMENT...: no name may match.
refuse() {
  local found
  found=$(grep --extended-regexp "${@:3}" <<<"$2") || return 0
  printf 'FAILED: %s:\n%s\n\n' "$1" "$(head -n 20 <<<"$found")"
  failures=$((failures + 1))
}

offered=$(names --extern-only --defined-only "$static" "${@:4}")
exported=$(names --dynamic --defined-only "$shared")
needed=$(names --undefined-only "$static" "${@:4}" && names --dynamic --undefined-only "$shared")
if [[ $offered != *_ZN4wick6matmul* || $exported != *_ZN4wick6matmul* || $needed != *memcpy* ]]; then
  echo "FAILED: $nm does not list the libraries' symbols"
  exit 1
fi

# In a mangled name, each part follows its length.
dependencies='[0-9](nlohmann|protozero|Eigen|cub[0-9]|thrust[0-9])|N4cuda|^_*cuda|cudart'
wick_name='^_Z(T[A-Z]|GVZ?|Z)?N[KRO]*4wick'
standard_name='^_Z(T[A-Z]|GVZ?|Z+)?[PF]*N?[KVRO]*(S[tasbiod]|9__gnu_cxx|11__gnu_debug|6__pstl)|^_Z(nw|na|dl|da)|^_Z[0-9]+__gthread'
# The type information of a function or a pointer starts with other things.
wick_type='^_ZT[IS].*4wick|^_ZZ+N[KRO]*4wick|^_ZT[IS]P?F'
compiler_name='^(DW\.ref\.|__clang_call_terminate$)'

refuse "$static offers a dependency's symbols" "$offered" "$dependencies"
refuse "$static offers symbols that are neither wick's nor the standard library's" "$offered" \
  --invert-match "$wick_name|$wick_type|^wick_|$standard_name|$compiler_name"
refuse "$shared exports symbols that are not wick's" "$exported" --invert-match "$wick_name"
refuse "$shared exports a dependency's symbols" "$exported" "$dependencies"
refuse "a program would have to supply a dependency's symbols" "$needed" "$dependencies"
((failures == 0))
