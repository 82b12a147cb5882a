/* Kernels for AVX-512 with VNNI. */
#include "engine/cpu/kernels.h"

#ifdef __x86_64__

#define ENTRY static __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni,bmi,popcnt")))
#define KERNEL ENTRY inline __attribute__((always_inline))
#define NARROW_STEPS ANY_STEPS

#include "engine/cpu/x86.h"

typedef __m512i Bytes;
typedef __m512i Sums;

KERNEL Bytes
load(const void *source)
{
	return _mm512_loadu_si512(source);
}

KERNEL Bytes
broadcast(const void *source)
{
	int32_t word;
	memcpy(&word, source, sizeof word);
	return _mm512_set1_epi32(word);
}

KERNEL Bytes
low_nibbles(Bytes packed)
{
	return _mm512_and_si512(packed, _mm512_set1_epi8(0x0F));
}

KERNEL Bytes
high_nibbles(Bytes packed)
{
	return low_nibbles(_mm512_srli_epi16(packed, 4));
}

KERNEL Sums
multiply_add(Sums sums, Bytes codes, Bytes probe)
{
	return _mm512_dpbusd_epi32(sums, codes, probe);
}

KERNEL Sums
add_widened(Sums totals, Sums sums)
{
	return _mm512_add_epi32(totals, sums);
}

KERNEL void
add_reduced(Totals *dots, const Sums sums[8])
{
	__m256i folded[8];
	for (int i = 0; i < 8; i++)
		folded[i] = _mm256_add_epi32(_mm512_castsi512_si256(sums[i]),
		                             _mm512_extracti64x4_epi64(sums[i], 1));
	add_totals(dots, folded);
}

#include "engine/cpu/kernel_loops.h"

static bool
supported(void)
{
	return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
	       __builtin_cpu_supports("avx512vl");
}

const CpuKernels vnni_kernels = {"AVX-512 VNNI", supported,   compute_dots,
                                 read_terms,     select_rows, select_hashes};

#endif
