/*
 * The order of every sum: term i goes to lane i mod 16, each lane adds its terms from first to
 * last, and the lanes are folded in halves. Every kernel keeps that order. The product of two
 * floats is exact in double, so fusing it with the addition changes no bit; the square of a
 * difference is not, so that one is never fused.
 */
#include "common/distance.h"

#include <math.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define LANES 16
#define INLINE static inline __attribute__((always_inline))

static double
cosine_from_sums(double ab, double aa, double bb)
{
	if (aa == 0 || bb == 0)
		return NAN;
	/* One root of the product: it cannot overflow, and a vector with itself gives exactly 1. */
	double cosine = ab / sqrt(aa * bb);

	return cosine > 1 ? 1 : cosine < -1 ? -1 : cosine;
}

#define KERNEL(name) name##_portable
#define TARGET
#define WIDTH 2
#define LOAD(p) ((KERNEL(Doubles)){(p)[0], (p)[1]})
#define ADD_PRODUCT(sum, x, y) ((sum) + (x) * (y))
#include "common/distance_kernel.h"

#ifdef __x86_64__
#define KERNEL(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define WIDTH 4
#define LOAD(p) _mm256_cvtps_pd(_mm_loadu_ps(p))
#define ADD_PRODUCT(sum, x, y) _mm256_fmadd_pd(x, y, sum)
#include "common/distance_kernel.h"

#define KERNEL(name) name##_avx512
#define TARGET __attribute__((target("avx512f")))
#define WIDTH 8
#define LOAD(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))
#define ADD_PRODUCT(sum, x, y) _mm512_fmadd_pd(x, y, sum)
#include "common/distance_kernel.h"
#endif

int
usable_distance_kernels(DistanceKernel kernels[MAX_DISTANCE_KERNELS])
{
	int count = 0;

	kernels[count++] = measure_portable;
#ifdef __x86_64__
	__builtin_cpu_init();
	if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
		kernels[count++] = measure_avx2;
	if (__builtin_cpu_supports("avx512f"))
		kernels[count++] = measure_avx512;
#endif
	return count;
}

static DistanceKernel measure;

__attribute__((constructor)) static void
choose_kernel(void)
{
	DistanceKernel kernels[MAX_DISTANCE_KERNELS];

	measure = kernels[usable_distance_kernels(kernels) - 1];
}

double
face_dot(const float *a, const float *b, int dims)
{
	return measure(MEASURE_DOT, a, b, dims);
}

double
face_cosine(const float *a, const float *b, int dims)
{
	return measure(MEASURE_COSINE, a, b, dims);
}

double
face_distance(Metric metric, const float *a, const float *b, int dims)
{
	switch (metric)
	{
		case METRIC_COSINE:
			return 1 - face_cosine(a, b, dims);
		case METRIC_L2:
			return sqrt(measure(MEASURE_SQUARED_DIFFERENCE, a, b, dims));
		case METRIC_IP:
			return 0 - face_dot(a, b, dims); /* never -0 */
		case METRIC_SCORE:
			return 2 - 2 * face_dot(a, b, dims);
		default:
			return NAN;
	}
}
