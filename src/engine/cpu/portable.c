/* Kernels for any processor, in the compiler's generic vectors. */
#include "engine/cpu/kernels.h"

#define KERNEL static inline __attribute__((always_inline))
#define ENTRY static
#define NARROW_STEPS ANY_STEPS

typedef uint8_t Bytes __attribute__((vector_size(16)));
typedef int16_t Pairs __attribute__((vector_size(16)));
typedef int32_t Sums __attribute__((vector_size(16), may_alias));
typedef uint16_t UnsignedPairs __attribute__((vector_size(16)));
typedef uint32_t UnsignedSums __attribute__((vector_size(16)));

KERNEL Bytes
load(const void *source)
{
	Bytes bytes;
	memcpy(&bytes, source, sizeof bytes);
	return bytes;
}

KERNEL Bytes
keep_in_register(Bytes bytes)
{
	return bytes;
}

KERNEL Bytes
broadcast(const void *source)
{
	int32_t word;
	memcpy(&word, source, sizeof word);
	return (Bytes) (Sums){word, word, word, word};
}

KERNEL Bytes
low_nibbles(Bytes packed)
{
	return packed & 0x0F;
}

KERNEL Bytes
high_nibbles(Bytes packed)
{
	return packed >> 4;
}

/* Codes are nibbles, so the sum of two products fits in 16 bits. */
KERNEL Sums
multiply_add(Sums sums, Bytes codes, Bytes probe)
{
	Pairs even = ((Pairs) codes & 0xFF) * ((Pairs) ((UnsignedPairs) probe << 8) >> 8);
	Pairs pairs = even + ((Pairs) codes >> 8) * ((Pairs) probe >> 8);
	return sums + ((Sums) ((UnsignedSums) pairs << 16) >> 16) + ((Sums) pairs >> 16);
}

KERNEL Sums
add_widened(Sums totals, Sums sums)
{
	return totals + sums;
}

KERNEL void
add_reduced(Totals *dots, const Sums sums[8])
{
	for (int i = 0; i < 8; i++)
		(*dots)[i] += sums[i][0] + sums[i][1] + sums[i][2] + sums[i][3];
}

KERNEL uint32_t
mask_within(const float *keys, float threshold)
{
	uint32_t mask = 0;
	for (int i = 0; i < 32; i++)
		mask |= (uint32_t) (keys[i] <= threshold) << i;
	return mask;
}

#include "engine/cpu/kernel_loops.h"

static bool
supported(void)
{
	return true;
}

const CpuKernels portable_kernels = {"portable", supported,   compute_dots,
                                     read_terms, select_rows, select_hashes};
