# shellcheck shell=bash
# For tests that run programs as a user would. They set `bin` to the programs' folder, and end by checking `failures`.

failures=0

# expect STATUS PATTERN PROGRAM [ARGUMENT...]: the pattern is a regular expression over all that the program prints.
expect() {
  local status=0 output
  output=$("${bin:?}/$3" "${@:4}" 2>&1) || status=$?
  if ((status == $1)) && [[ $output =~ $2 ]]; then return; fi
  printf 'FAILED: %s\nwanted status %s and /%s/, got status %s and:\n%s\n\n' "${*:3}" "$1" "$2" "$status" "$output"
  failures=$((failures + 1))
}
