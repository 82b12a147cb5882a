/* The principal axes of a sample. */
#ifndef FACEVEC_ENGINE_CODEC_AXES_H
#define FACEVEC_ENGINE_CODEC_AXES_H

#include <stddef.h>

typedef struct CentredRows
{
	float *rows; /* [count][dims] */
	size_t count;
	size_t dims;
} CentredRows;

extern void centred_rows_free(CentredRows *sample);

/* The first seven eighths. Axes are judged on the rest, which they were not fitted to. */
extern CentredRows training_rows(CentredRows sample);
extern CentredRows held_out_rows(CentredRows sample);

/*
 * Returns [count][dims], roughly by falling variance. Each axis is a unit vector or zero, and all
 * are orthogonal. `count` is a multiple of 8. Each round takes two products with all the rows.
 */
extern float *fit_axes(CentredRows training, size_t count, int rounds);
extern void free_axes(float *axes, size_t count, size_t dims);

/* Sums of squares. */
typedef struct Energy
{
	double total;
	double tail; /* outside the axes */
} Energy;

/* Unless NULL, along[count] gets the sum along each axis. */
extern Energy energy_of(const float *axes, size_t count, CentredRows sample, double *along);

#endif
