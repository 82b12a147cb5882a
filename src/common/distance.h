/* The one definition of each distance. Uses no server header. */
#ifndef FACEVEC_COMMON_DISTANCE_H
#define FACEVEC_COMMON_DISTANCE_H

#include "common/metric.h"

/*
 * Accumulates in double in one fixed order, so the result has the same bits on every machine and
 * with the arguments swapped. NaN stands for undefined: a cosine with a zero vector.
 */
extern double face_distance(Metric metric, const float *a, const float *b, int dims);

/* a.b, and the cosine (NaN with a zero vector), summed as face_distance sums them. */
extern double face_dot(const float *a, const float *b, int dims);
extern double face_cosine(const float *a, const float *b, int dims);

typedef enum Measure
{
	MEASURE_DOT,
	MEASURE_SQUARED_DIFFERENCE,
	MEASURE_COSINE,
} Measure;

typedef double (*DistanceKernel)(Measure what, const float *a, const float *b, int dims);

#define MAX_DISTANCE_KERNELS 3

/* The kernels that this processor can run, the portable one first and the one in use last. */
extern int usable_distance_kernels(DistanceKernel kernels[MAX_DISTANCE_KERNELS]);

#endif
