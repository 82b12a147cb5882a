/* Kernels for AVX2. */
#include "engine/cpu/kernels.h"

#ifdef __x86_64__

#define ENTRY static __attribute__((target("avx2,fma,bmi,popcnt")))
#define KERNEL ENTRY inline __attribute__((always_inline))

/* Nibbles are summed in 16 bits, which doubles the rate: 8 * 2 * 15 * 127 < 32768. */
#define NARROW_STEPS 8

#include "engine/cpu/x86.h"

typedef __m256i Bytes;
typedef __m256i Sums;

KERNEL Bytes
load(const void *source)
{
	return _mm256_loadu_si256(source);
}

KERNEL Bytes
broadcast(const void *source)
{
	int32_t word;
	memcpy(&word, source, sizeof word);
	return _mm256_set1_epi32(word);
}

KERNEL Bytes
low_nibbles(Bytes packed)
{
	return _mm256_and_si256(packed, _mm256_set1_epi8(0x0F));
}

KERNEL Bytes
high_nibbles(Bytes packed)
{
	return low_nibbles(_mm256_srli_epi16(packed, 4));
}

KERNEL Sums
widen(__m256i pairs)
{
	return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

KERNEL Sums
multiply_add(Sums sums, Bytes codes, Bytes probe)
{
	return keep_in_register(_mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, probe)));
}

KERNEL Sums
add_widened(Sums totals, Sums sums)
{
	return _mm256_add_epi32(totals, widen(sums));
}

KERNEL void
add_reduced(Totals *dots, const Sums sums[8])
{
	__m256i wide[8];
	for (int i = 0; i < 8; i++)
		wide[i] = widen(sums[i]);
	add_totals(dots, wide);
}

#include "engine/cpu/kernel_loops.h"

static bool
supported(void)
{
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
	       __builtin_cpu_supports("bmi");
}

const CpuKernels avx2_kernels = {"AVX2",     supported,   compute_dots,
                                 read_terms, select_rows, select_hashes};

#endif
