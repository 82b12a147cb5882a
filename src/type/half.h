/* IEEE 754 half precision: NumPy's float16, and the elements of pgvector's halfvec. */
#ifndef FACEVEC_TYPE_HALF_H
#define FACEVEC_TYPE_HALF_H

#include <math.h>

/* A half has 5 bits of exponent, biased by 15, and 10 of fraction. A float has 8, 127 and 23. */
static inline float
half_to_float(uint16 half)
{
	uint32 magnitude = half & 0x7FFF, exponent = magnitude >> 10;
	uint32 bits = (magnitude << (23 - 10)) + ((exponent == 31 ? 255 - 31 : 127 - 15) << 23);
	float normal, subnormal = (float) (int32) magnitude * 0x1p-24F;

	memcpy(&normal, &bits, sizeof(normal));
	return copysignf(exponent == 0 ? subnormal : normal, (float) (int16) half);
}

#endif
