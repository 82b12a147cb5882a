#include "engine/codec/codebook.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/service/memory.h"
#include "engine/codec/vector.h"

/* A reload pays once the centre has drifted so far that the variance about it is this much more. */
#define DRIFTED_VARIANCE 1.5

/* A variance below this, for each row, is the rounding of equal rows. */
#define ROUNDING_VARIANCE 1e-12

Codebook
codebook_fit(const float *directions, size_t count, uint32_t dims)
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
	return codebook;
}

static double
variance_under(const Codebook *codebook, const float *directions, size_t count)
{
	double sum = 0;

	for (size_t row = 0; row < count; row++)
		for (size_t i = 0; i < codebook->dims; i++)
		{
			double centred = *directions++ - codebook->centre[i];

			sum += centred * centred;
		}
	return sum / (double) count;
}

bool
codebook_is_outdated(const Codebook *codebook, const Codebook *fitted, const float *directions,
                     size_t count)
{
	if (count < FEWEST_ROWS_TO_FIT)
		return vector_max_abs(codebook->centre, codebook->dims) > 0;

	return variance_under(codebook, directions, count) >
	       DRIFTED_VARIANCE * variance_under(fitted, directions, count) + ROUNDING_VARIANCE;
}

bool
codebooks_are_equal(const Codebook *a, const Codebook *b)
{
	return a->dims == b->dims && a->fit == b->fit;
}

Codebook
codebook_copy(const Codebook *codebook)
{
	Codebook copy = *codebook;

	if (copy.centre)
		copy.centre = memcpy(reallocate(NULL, codebook_bytes(codebook), 1), codebook->centre,
		                     codebook_bytes(codebook));
	return copy;
}

size_t
codebook_bytes(const Codebook *codebook)
{
	return codebook->centre ? codebook->dims * sizeof(float) : 0;
}

void
codebook_free(Codebook *codebook)
{
	free_zeroed(codebook->centre, codebook->dims * sizeof(float));
	codebook->centre = NULL;
}
