/* A lower bound on a distance, in single precision, at a third of the cost of the distance. */
#ifndef FACEVEC_COMMON_DISTANCE_BOUND_H
#define FACEVEC_COMMON_DISTANCE_BOUND_H

#include "common/metric.h"

typedef struct BoundProbe
{
	Metric metric;
	int dims;
	const float *values;
	double square;
	double error; /* of a sum of `dims` products, relative to the sum of their magnitudes */
} BoundProbe;

extern BoundProbe bound_probe(Metric metric, const float *probe, int dims);

/* At most face_distance(), and NaN if that is. May also be NaN if the distance is over `limit`. */
extern double distance_bound(const BoundProbe *probe, const float *row, double limit);

#endif
