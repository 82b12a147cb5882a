/* Principal components of centred images, on the running job's back end. */
#ifndef FACEVEC_IMAGING_PCA_H
#define FACEVEC_IMAGING_PCA_H

#include "imaging/algebra.h"

typedef struct Goal
{
	int components; /* at most this many */
	double squares; /* enough once the eigenvalues add up to this; INFINITY for a plain count */
	Solver solver;
} Goal;

typedef struct Components
{
	Matrix axes;     /* a unit vector a row; none if all images are equal */
	double *squares; /* on the host: the eigenvalues of X'X, largest first */
	Solver solver;
	int passes;
} Components;

/* X has an image a row. */
extern Components principal_components(Matrix x, Goal goal);

#endif
