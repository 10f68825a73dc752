# Run with -P. Writes the C++ file OUTPUT, in which `wick::detail::FUNCTION()` returns the PTX in the file INPUT,
# less its comments and indentation, and with every name made private.

file(READ ${INPUT} text)
string(REGEX REPLACE "[ \t]*//[^\n]*" "" text "${text}")
string(REGEX REPLACE "\n\\.(weak|visible) " "\n" text "${text}")
string(REGEX REPLACE "\n[\n\t]+" "\n" text "${text}")
file(WRITE ${OUTPUT} "namespace wick::detail {\nconst char* ${FUNCTION}() { return R\"text(${text})text\"; }\n}\n")
