#pragma once

// `WICK_REFUSE(declaration, "remedy");` declares a function that no program may call, so that a common slip gets one
// short error that names the remedy. A compiler that cannot print the text shows it in the line that it quotes.

#if __has_attribute(unavailable) && !defined(__CUDACC__)
#define WICK_REFUSE(declaration, remedy) __attribute__((unavailable(remedy))) declaration
#else
#define WICK_REFUSE(declaration, remedy) declaration = delete
#endif

// Refuses a layer's constructor as libtorch has it, with no module as its first argument.
#define WICK_SCOPE_REMEDY "a layer's first argument is its scope: write child(\"name\") in a module, or else nn::root()"
#define WICK_NEEDS_SCOPE(constructor) WICK_REFUSE(explicit constructor, WICK_SCOPE_REMEDY)
