// Macros that help the compiler to vectorize loops with SIMD instructions.

#pragma once

// Compiles a function once for each SIMD width, and picks a version when the program loads.
// Sanitizers are not yet initialized at that point, so builds with them get only the plain version.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define CONVOY_VECTOR_CODE \
  [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), gnu::flatten]]
#else
#define CONVOY_VECTOR_CODE
#endif

// Tells the compiler that the next loop is safe to vectorize. Each output of the loop must be
// either identical to an input or disjoint from it.
#ifdef __clang__
#define CONVOY_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define CONVOY_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif
