#pragma once

// Compiles a hot loop for each width of vector that the host may have. Clang can fail to emit a
// constructor that only such a function calls, so build its arguments outside.
#ifdef __x86_64__
#define KILN_VECTOR_CLONES __attribute__((target_clones("default", "fma", "avx512f")))
#else
#define KILN_VECTOR_CLONES
#endif
