/* Kernels for 64-bit Arm with the dot-product instructions, which came with Armv8.2. */
#include "engine/cpu/kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>
#include <sys/auxv.h>

#define ENTRY static __attribute__((target("arch=armv8.2-a+dotprod")))
#define KERNEL ENTRY inline __attribute__((always_inline))
#define NARROW_STEPS ANY_STEPS

typedef uint8x16_t Bytes;
typedef int32x4_t __attribute__((may_alias)) Sums;

KERNEL Bytes
load(const void *source)
{
	return vld1q_u8(source);
}

KERNEL Bytes
keep_in_register(Bytes bytes)
{
	return bytes;
}

KERNEL Bytes
broadcast(const void *source)
{
	uint32_t word;
	memcpy(&word, source, sizeof word);
	return vreinterpretq_u8_u32(vdupq_n_u32(word));
}

KERNEL Bytes
low_nibbles(Bytes packed)
{
	return vandq_u8(packed, vdupq_n_u8(0x0F));
}

KERNEL Bytes
high_nibbles(Bytes packed)
{
	return vshrq_n_u8(packed, 4);
}

/* Codes are nibbles, so the signed instruction reads them rightly. */
KERNEL Sums
multiply_add(Sums sums, Bytes codes, Bytes probe)
{
	return vdotq_s32(sums, vreinterpretq_s8_u8(codes), vreinterpretq_s8_u8(probe));
}

KERNEL Sums
add_widened(Sums totals, Sums sums)
{
	return vaddq_s32(totals, sums);
}

KERNEL void
add_reduced(Totals *dots, const Sums sums[8])
{
	for (int i = 0; i < 8; i += 4)
	{
		int32_t *four = (int32_t *) dots + i;
		int32x4_t totals =
			vpaddq_s32(vpaddq_s32(sums[i], sums[i + 1]), vpaddq_s32(sums[i + 2], sums[i + 3]));
		vst1q_s32(four, vaddq_s32(vld1q_s32(four), totals));
	}
}

KERNEL uint32_t
mask_within(const float *keys, float threshold)
{
	const uint32x4_t lane_bits = {1, 2, 4, 8};
	uint32x4_t bits = vdupq_n_u32(0);

	for (int i = 0; i < 32; i += 4)
	{
		uint32x4_t within = vcleq_f32(vld1q_f32(keys + i), vdupq_n_f32(threshold));
		bits = vorrq_u32(bits, vandq_u32(within, lane_bits << i));
	}
	return vaddvq_u32(bits);
}

#include "engine/cpu/kernel_loops.h"

static bool
supported(void)
{
	return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}

const CpuKernels neon_kernels = {"NEON dot product", supported,   compute_dots,
                                 read_terms,         select_rows, select_hashes};

#endif
