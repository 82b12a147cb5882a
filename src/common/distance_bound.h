/* A lower bound on a distance, in single precision, at a third of the cost of the distance. */
#ifndef FACEVEC_COMMON_DISTANCE_BOUND_H
#define FACEVEC_COMMON_DISTANCE_BOUND_H

#include "common/metric.h"

typedef struct Screen
{
	Metric metric;
	int dims;
	const float *probe;
	double probe_square;
	double error; /* of a sum of `dims` products, relative to the sum of their magnitudes */
} Screen;

extern Screen screen_for(Metric metric, const float *probe, int dims);

/* At most face_distance(), and NaN if that is. May also be NaN if the distance is over `limit`. */
extern double screen_bound(const Screen *screen, const float *row, double limit);

#endif
