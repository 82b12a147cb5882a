/*
 * The body of a distance kernel. distance.c includes it once for each instruction set, having
 * defined KERNEL, TARGET, WIDTH (doubles in a register), LOAD and ADD_PRODUCT.
 */
#define REGISTERS (LANES / WIDTH)
#define UNROLLED _Pragma("GCC unroll 16")

typedef double KERNEL(Doubles) __attribute__((vector_size(WIDTH * sizeof(double))));

typedef struct
{
	KERNEL(Doubles) ab[REGISTERS], aa[REGISTERS], bb[REGISTERS];
} KERNEL(Sums);

TARGET INLINE void
KERNEL(add_lanes)(Measure what, KERNEL(Sums) * sums, const float *a, const float *b)
{
	UNROLLED for (int r = 0; r < REGISTERS; r++)
	{
		KERNEL(Doubles) x = LOAD(a + r * WIDTH), y = LOAD(b + r * WIDTH);

		if (what == MEASURE_SQUARED_DIFFERENCE)
			sums->ab[r] += (x - y) * (x - y);
		else
			sums->ab[r] = ADD_PRODUCT(sums->ab[r], x, y);
		if (what == MEASURE_COSINE)
		{
			sums->aa[r] = ADD_PRODUCT(sums->aa[r], x, x);
			sums->bb[r] = ADD_PRODUCT(sums->bb[r], y, y);
		}
	}
}

TARGET INLINE double
KERNEL(fold)(KERNEL(Doubles) * lanes)
{
	double last[WIDTH];

	UNROLLED for (int half = REGISTERS / 2; half > 0; half /= 2)
	{
		UNROLLED for (int r = 0; r < half; r++) lanes[r] += lanes[r + half];
	}
	UNROLLED for (int i = 0; i < WIDTH; i++) last[i] = lanes[0][i];
	UNROLLED for (int half = WIDTH / 2; half > 0; half /= 2)
	{
		UNROLLED for (int i = 0; i < half; i++) last[i] += last[i + half];
	}
	return last[0];
}

TARGET INLINE double
KERNEL(measure_one)(Measure what, const float *a, const float *b, int dims)
{
	KERNEL(Sums) sums = {0};
	int done = 0;

	for (; done + LANES <= dims; done += LANES)
		KERNEL(add_lanes)(what, &sums, a + done, b + done);
	if (done < dims)
	{
		float a_rest[LANES] = {0}, b_rest[LANES] = {0};

		memcpy(a_rest, a + done, (dims - done) * sizeof(float));
		memcpy(b_rest, b + done, (dims - done) * sizeof(float));
		KERNEL(add_lanes)(what, &sums, a_rest, b_rest);
	}
	if (what == MEASURE_COSINE)
		return cosine_from_sums(KERNEL(fold)(sums.ab), KERNEL(fold)(sums.aa),
		                        KERNEL(fold)(sums.bb));
	return KERNEL(fold)(sums.ab);
}

/* Constant arguments give each measure a loop of its own. */
TARGET static double
KERNEL(measure)(Measure what, const float *a, const float *b, int dims)
{
	if (what == MEASURE_COSINE)
		return KERNEL(measure_one)(MEASURE_COSINE, a, b, dims);
	if (what == MEASURE_DOT)
		return KERNEL(measure_one)(MEASURE_DOT, a, b, dims);
	return KERNEL(measure_one)(MEASURE_SQUARED_DIFFERENCE, a, b, dims);
}

#undef KERNEL
#undef TARGET
#undef WIDTH
#undef LOAD
#undef ADD_PRODUCT
#undef REGISTERS
#undef UNROLLED
