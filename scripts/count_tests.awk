# Counts the cases in ctest's JUnit report. ctest sees a GoogleTest program as one test, which passes even if all of its
# cases skipped, so those are counted from the program's own closing lines.

function attribute(name, text) {
  text = $0
  sub(".* " name "=\"", "", text)
  sub(/".*/, "", text)
  return text
}

function count_after_bracket(text) {
  text = $0
  sub(/.*\] /, "", text)
  return text + 0
}

function finish_test() {
  if (test == "") return
  failed = ran - passed - skipped
  if (status == "fail") {
    if (failed == 0) failed = 1  # A crash, a timeout, or a sanitizer's report at exit.
  } else if (status != "run") {
    skipped = 1
  } else if (!is_googletest) {
    passed = 1
  }
  printf "%-36s %7d %7d %7d\n", test, passed, failed, skipped
  all_passed += passed
  all_failed += failed
  all_skipped += skipped
}

BEGIN { printf "\n%-36s %7s %7s %7s\n", "", "passed", "failed", "skipped" }

/<testcase / {
  finish_test()
  test = attribute("name")
  status = attribute("status")
  is_googletest = ran = passed = skipped = 0
}
/<skipped / && attribute("message") !~ /^(SKIP_|Disabled)/ { status = "fail" }
/\[==========\] [0-9]+ tests? from .* ran\./ { is_googletest = 1; ran = count_after_bracket(); skipped = 0 }
/\[  PASSED  \] [0-9]+ tests?\./ { passed = count_after_bracket() }
/\[  SKIPPED \] [0-9]+ tests?[.,]/ { skipped = count_after_bracket() }

END {
  finish_test()
  if (all_skipped > 0) print "Skipped cases lack a GPU, a tool or a corpus. WICK_REQUIRE_GPU=1 makes a missing GPU a failure."
  printf "%d passed, %d failed, %d skipped\n", all_passed, all_failed, all_skipped
}
