/* Every kernel that this processor runs gives the bits of a plain loop in the documented order. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/distance.h"

#define LANES 16
#define MAX_DIMS 600

static double
reference_sum(Measure what, const float *a, const float *b, int dims)
{
	double lanes[LANES] = {0};

	for (int i = 0; i < dims; i++)
	{
		double x = a[i], y = b[i];

		lanes[i % LANES] += what == MEASURE_DOT ? x * y : (x - y) * (x - y);
	}
	for (int half = LANES / 2; half > 0; half /= 2)
		for (int i = 0; i < half; i++)
			lanes[i] += lanes[i + half];
	return lanes[0];
}

static double
reference(Measure what, const float *a, const float *b, int dims)
{
	if (what != MEASURE_COSINE)
		return reference_sum(what, a, b, dims);

	double aa = reference_sum(MEASURE_DOT, a, a, dims), bb = reference_sum(MEASURE_DOT, b, b, dims);

	return fmax(-1, fmin(1, reference_sum(MEASURE_DOT, a, b, dims) / sqrt(aa * bb)));
}

int
main(void)
{
	DistanceKernel kernels[MAX_DISTANCE_KERNELS];
	int count = usable_distance_kernels(kernels);
	float a[MAX_DIMS], b[MAX_DIMS];

	srand48(1);
	for (int dims = 1; dims <= MAX_DIMS; dims++)
	{
		int scale = (int) (lrand48() % 220) - 120;

		for (int i = 0; i < dims; i++)
		{
			a[i] = (float) ldexp(drand48() - 0.5, scale + (int) (lrand48() % 24));
			b[i] = (float) ldexp(drand48() - 0.5, scale + (int) (lrand48() % 24));
		}
		for (Measure what = MEASURE_DOT; what <= MEASURE_COSINE; what++)
			for (int k = 0; k < count; k++)
				if (kernels[k](what, a, b, dims) != reference(what, a, b, dims) ||
				    kernels[k](what, b, a, dims) != reference(what, a, b, dims))
				{
					printf("kernel %d differs: measure %d, %d dimensions\n", k, what, dims);
					return 1;
				}
	}
	printf("%d kernels agree\n", count);
	return 0;
}
