/*
 * A float sum whose terms each go through at most n roundings errs by about n u times the sum of
 * their magnitudes, where u = FLT_EPSILON / 2; for a dot product that sum is at most |a| |b|.
 * BoundProbe.error is twice that, which also covers the rounding of the exact distance. This holds
 * while nothing overflows and what underflows is negligible, so sums outside a safe range are left
 * to the exact kernel.
 */
#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "common/distance_bound.h"
#include "common/distance.h"
#include "common/vectorized.h"

#define SMALLEST_SAFE 1e-25
#define LARGEST_SAFE 1e30
#define WIDTH 8

typedef float Floats __attribute__((vector_size(WIDTH * sizeof(float)), aligned(4), may_alias));

#define AT(pointer) (*(const Floats *) (pointer))
#define FOLD(v) ((((v)[0] + (v)[4]) + ((v)[2] + (v)[6])) + (((v)[1] + (v)[5]) + ((v)[3] + (v)[7])))

VECTORIZED static float
squared_difference(const float *a, const float *b, int dims)
{
	Floats even = {0}, odd = {0};
	float rest = 0;
	int i = 0;

	for (; i + 2 * WIDTH <= dims; i += 2 * WIDTH)
	{
		Floats x = AT(a + i) - AT(b + i), y = AT(a + i + WIDTH) - AT(b + i + WIDTH);

		even += x * x;
		odd += y * y;
	}
	for (; i < dims; i++)
		rest += (a[i] - b[i]) * (a[i] - b[i]);
	even += odd;
	return FOLD(even) + rest;
}

/* Returns a.b and sets *square to a.a. */
VECTORIZED static float
dot_and_square(const float *a, const float *b, int dims, float *square)
{
	Floats ab_even = {0}, ab_odd = {0}, aa_even = {0}, aa_odd = {0};
	float ab = 0, aa = 0;
	int i = 0;

	for (; i + 2 * WIDTH <= dims; i += 2 * WIDTH)
	{
		Floats x = AT(a + i), y = AT(a + i + WIDTH);

		ab_even += x * AT(b + i);
		ab_odd += y * AT(b + i + WIDTH);
		aa_even += x * x;
		aa_odd += y * y;
	}
	for (; i < dims; i++)
	{
		ab += a[i] * b[i];
		aa += a[i] * a[i];
	}
	ab_even += ab_odd;
	aa_even += aa_odd;
	*square = FOLD(aa_even) + aa;
	return FOLD(ab_even) + ab;
}

static bool
is_safe(double square)
{
	return square > SMALLEST_SAFE && square < LARGEST_SAFE;
}

BoundProbe
bound_probe(Metric metric, const float *probe, int dims)
{
	double depth = dims / (2.0 * WIDTH) + 3 * WIDTH;

	return (BoundProbe){metric, dims, probe, face_dot(probe, probe, dims), depth * FLT_EPSILON};
}

/* Most rows are over the limit, which takes no root and no division to tell. */
static double
cosine_bound(const BoundProbe *probe, double dot, double squares, double limit)
{
	double least = 1 - limit - 2 * probe->error;

	if (dot * fabs(dot) < least * fabs(least) * squares)
		return NAN;
	return 1 - (dot / sqrt(squares) + 2 * probe->error);
}

double
distance_bound(const BoundProbe *probe, const float *row, double limit)
{
	float square;

	if (probe->metric == METRIC_L2)
	{
		square = squared_difference(row, probe->values, probe->dims);
		if (is_safe(square))
			return sqrt(square * (1 - probe->error));
	}
	else if (is_safe(probe->square))
	{
		double dot = dot_and_square(row, probe->values, probe->dims, &square);
		double squares = square * probe->square;

		if (is_safe(square) && probe->metric == METRIC_COSINE)
			return cosine_bound(probe, dot, squares, limit);
		dot += probe->error * sqrt(squares);
		if (is_safe(square))
			return probe->metric == METRIC_IP ? -dot : 2 - 2 * dot;
	}
	return face_distance(probe->metric, row, probe->values, probe->dims);
}
