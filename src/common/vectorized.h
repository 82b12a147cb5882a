/*
 * Marks a function whose loops are compiled for several instruction sets, chosen at load time.
 * Code that Clang builds must make it static: Clang does not export it under its own name.
 */
#ifndef FACEVEC_COMMON_VECTORIZED_H
#define FACEVEC_COMMON_VECTORIZED_H

#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#define VECTORIZED_TO_512 __attribute__((target_clones("avx512f", "avx2", "default")))
#define VECTORIZED_AND_FUSED __attribute__((target_clones("fma", "default")))
#else
#define VECTORIZED
#define VECTORIZED_TO_512
#define VECTORIZED_AND_FUSED
#endif

#endif
