#pragma once

// Compiles a function once for each width of vector unit, and picks one when the program loads.
// Sanitizers are not yet set up when the loader picks, so they get the plain version.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define CONVOY_VECTOR_CODE \
  [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), gnu::flatten]]
#else
#define CONVOY_VECTOR_CODE
#endif

// Before a loop whose outputs are its inputs or apart from them, but never overlap them in part.
#ifdef __clang__
#define CONVOY_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define CONVOY_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif
