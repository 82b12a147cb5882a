#include "engine/codec/codebook.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "engine/codec/layout.h"
#include "common/service/memory.h"
#include "engine/codec/axes.h"
#include "engine/codec/vector.h"

/* A smaller cache is searched quickly anyway, and would not repay the time to fit axes. */
#define FEWEST_ROWS_FOR_AXES 16384
#define MOST_DIMS_FOR_AXES 4096 /* encoding.h's SKETCH_SLACK holds up to here */

/* Axes are only kept if the variance falls steeply after them, and then few rounds find them. */
#define SKETCH_ROUNDS 3

/*
 * The share of the variance outside the axes is the width of a sketch's bound. That of four bits is
 * about 0.11, which a sketch must clearly beat.
 */
#define GOOD_TAIL 0.06

/* With so much outside, twice the axes would not do either. */
#define HOPELESS_TAIL 0.5

/* A reload pays once the centre has drifted so far that the variance about it is this much more. */
#define DRIFTED_VARIANCE 1.5

/* A variance below this, for each row, is the rounding of equal rows. */
#define ROUNDING_VARIANCE 1e-12

static void
drop_axes(Codebook *codebook)
{
	free_axes(codebook->axes, codebook->axis_count, codebook->dims);
	codebook->axes = NULL;
	codebook->axis_count = 0;
}

/* Tries 64, 128 and 256 axes, while they take no more bytes than the high plane. */
static void
choose_axes(Codebook *codebook, CentredRows sample, uint32_t most_axes)
{
	for (uint32_t axes = CHUNK_BYTES; axes <= MIN(most_axes, codebook->dims / 2); axes *= 2)
	{
		if (2 * axes > training_rows(sample).count)
			return;
		codebook->axis_count = axes;
		codebook->axes = fit_axes(training_rows(sample), axes, SKETCH_ROUNDS);
		Energy energy = energy_of(codebook->axes, axes, held_out_rows(sample), NULL);
		if (energy.tail < GOOD_TAIL * energy.total)
			return;
		drop_axes(codebook);
		if (energy.tail >= HOPELESS_TAIL * energy.total)
			return;
	}
}

Codebook
codebook_fit(const float *directions, size_t count, uint32_t dims, size_t rows, bool on_gpu)
{
	Codebook codebook = {.dims = dims, .centre = allocate_zeroed(dims, sizeof(float))};
	if (count < FEWEST_ROWS_TO_FIT)
		return codebook;

	static atomic_uint_least64_t fits;
	codebook.fit = ++fits;

	/* In double: under a large common offset the directions differ only in their last digits. */
	double *sum = allocate_zeroed(dims, sizeof(double));
	for (size_t row = 0; row < count; row++)
		for (size_t i = 0; i < dims; i++)
			sum[i] += directions[row * dims + i];
	for (size_t i = 0; i < dims; i++)
		codebook.centre[i] = (float) (sum[i] / (double) count);
	free_zeroed(sum, dims * sizeof(double));

	if (rows >= FEWEST_ROWS_FOR_AXES && dims <= MOST_DIMS_FOR_AXES)
	{
		CentredRows sample = centred_rows(directions, count, codebook.centre, dims);
		choose_axes(&codebook, sample, on_gpu ? MAX_AXES : CHUNK_BYTES);
		centred_rows_free(&sample);
	}
	return codebook;
}

static Energy
energy_under(const Codebook *codebook, const float *directions, size_t count)
{
	CentredRows sample = centred_rows(directions, count, codebook->centre, codebook->dims);
	Energy energy = energy_of(codebook->axes, codebook->axis_count, sample, NULL);
	centred_rows_free(&sample);
	return energy;
}

bool
codebook_is_outdated(const Codebook *codebook, const Codebook *fitted, const float *directions,
                     size_t count)
{
	if (count < FEWEST_ROWS_TO_FIT)
		return vector_max_abs(codebook->centre, codebook->dims) > 0;

	Energy old = energy_under(codebook, directions, count);
	Energy fresh = energy_under(fitted, directions, count);
	bool axes_miss = old.tail > 2 * GOOD_TAIL * old.total;
	return old.total > DRIFTED_VARIANCE * fresh.total + ROUNDING_VARIANCE * (double) count ||
	       (axes_miss && (codebook->axis_count > 0 || fitted->axis_count > 0));
}

bool
codebooks_are_equal(const Codebook *a, const Codebook *b)
{
	return a->dims == b->dims && a->fit == b->fit;
}

static float *
copy_floats(const float *values, size_t count)
{
	return values ? memcpy(reallocate(NULL, count, sizeof(float)), values, count * sizeof(float))
	              : NULL;
}

Codebook
codebook_copy(const Codebook *codebook)
{
	Codebook copy = *codebook;

	copy.centre = copy_floats(codebook->centre, codebook->dims);
	copy.axes = copy_floats(codebook->axes, (size_t) codebook->axis_count * codebook->dims);
	return copy;
}

size_t
codebook_bytes(const Codebook *codebook)
{
	return codebook->centre ? (1 + (size_t) codebook->axis_count) * codebook->dims * sizeof(float)
	                        : 0;
}

void
codebook_free(Codebook *codebook)
{
	drop_axes(codebook);
	free_zeroed(codebook->centre, codebook->dims * sizeof(float));
	codebook->centre = NULL;
}
