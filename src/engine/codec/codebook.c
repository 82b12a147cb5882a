#include "engine/codec/codebook.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "engine/codec/layout.h"
#include "common/service/memory.h"
#include "engine/base/pool.h"
#include "engine/codec/vector.h"

/* A smaller cache is searched quickly anyway, and would not repay the time to fit axes. */
#define FEWEST_ROWS_FOR_AXES 16384
#define MOST_DIMS_FOR_AXES 4096 /* encoding.h's SKETCH_SLACK holds up to here */

/* Axes are only kept if the variance falls steeply after them, and then few rounds find them. */
#define SUBSPACE_ITERATIONS 3

/*
 * The share of the variance outside the axes is the width of a sketch's bound. That of four bits is
 * about 0.11, which a sketch must clearly beat.
 */
#define GOOD_TAIL 0.06

/*
 * A sketch of half their bytes may have a wider bound: this many standard deviations of the product
 * of two rows. The tenth nearest of a million is at four, so about 1 % of the rows are left.
 */
#define TAIL_DEVIATIONS 1.8

/* With so much outside, twice the axes would not do either. */
#define HOPELESS_TAIL 0.5

/* A reload pays once the centre has drifted so far that the variance about it is this much more. */
#define DRIFTED_VARIANCE 1.5

/* A variance below this, for each row, is the rounding of equal rows. */
#define ROUNDING_VARIANCE 1e-12

typedef struct CentredRows
{
	float *rows; /* [count][dims], centred */
	size_t count;
	size_t dims;
} CentredRows;

static CentredRows
centred_sample(const Codebook *codebook, const float *directions, size_t count)
{
	CentredRows sample = {allocate_zeroed(count * codebook->dims, sizeof(float)), count,
	                      codebook->dims};
	memcpy(sample.rows, directions, count * codebook->dims * sizeof(float));
	for (size_t row = 0; row < count; row++)
		vector_add_scaled(sample.rows + row * sample.dims, -1, codebook->centre, sample.dims);
	return sample;
}

static void
sample_free(CentredRows *sample)
{
	free_zeroed(sample->rows, sample->count * sample->dims * sizeof(float));
}

/* The sample's variance, and the part of it that lies outside the codebook's axes. */
typedef struct Energy
{
	double total;
	double tail;
} Energy;

static Energy
energy_of(const Codebook *codebook, const float *rows, size_t count)
{
	Energy energy = {0};
	float head[MAX_AXES];
	for (const float *row = rows; row < rows + count * codebook->dims; row += codebook->dims)
	{
		double total = vector_dot(row, row, codebook->dims);
		matrix_times_vector(head, codebook->axes, codebook->axis_count, row, codebook->dims);
		energy.total += total;
		energy.tail += total - vector_dot(head, head, codebook->axis_count);
	}
	return energy;
}

VECTORIZED_TO_512 static void
remove_component(double *restrict axis, const double *restrict other, size_t dims)
{
	double dot = 0;
#pragma omp simd reduction(+ : dot)
	for (size_t i = 0; i < dims; i++)
		dot += axis[i] * other[i];
	for (size_t i = 0; i < dims; i++)
		axis[i] -= dot * other[i];
}

/* Gram-Schmidt in double, twice over. An axis that the earlier ones already span becomes zero. */
static void
orthonormalise(Codebook *codebook)
{
	size_t dims = codebook->dims;
	double *basis = allocate_zeroed(codebook->axis_count * dims, sizeof(double));

	for (size_t a = 0; a < codebook->axis_count; a++)
	{
		float *stored = codebook->axes + a * dims;
		double *axis = basis + a * dims;
		double before = vector_norm(stored, dims), after = 0;

		for (size_t i = 0; i < dims; i++)
			axis[i] = stored[i];
		for (size_t other = 0; other < 2 * a; other++)
			remove_component(axis, basis + other % a * dims, dims);
		for (size_t i = 0; i < dims; i++)
			after += axis[i] * axis[i];

		double factor = sqrt(after) > 1e-7 * before ? 1 / sqrt(after) : 0;
		for (size_t i = 0; i < dims; i++)
			stored[i] = (float) (axis[i] *= factor);
	}
	free_zeroed(basis, codebook->axis_count * dims * sizeof(double));
}

typedef struct Iteration
{
	const CentredRows *training;
	const float *axes;
	float *next;
} Iteration;

/* next = covariance . axes, for some of the axes */
static void
multiply_by_covariance(void *context, size_t begin, size_t end)
{
	const Iteration *iteration = context;
	size_t dims = iteration->training->dims;
	float weights[MAX_AXES];

	for (size_t r = 0; r < iteration->training->count; r++)
	{
		const float *row = iteration->training->rows + r * dims;
		matrix_times_vector(weights, iteration->axes + begin * dims, end - begin, row, dims);
		for (size_t a = begin; a < end; a++)
			vector_add_scaled(iteration->next + a * dims, weights[a - begin], row, dims);
	}
}

static void
drop_axes(Codebook *codebook)
{
	free_zeroed(codebook->axes, (size_t) codebook->axis_count * codebook->dims * sizeof(float));
	codebook->axes = NULL;
	codebook->axis_count = 0;
}

/* Subspace iteration, started from rows of the sample. */
static void
fit_axes(Codebook *codebook, const CentredRows *training, uint32_t axis_count)
{
	size_t values = axis_count * training->dims;

	codebook->axis_count = axis_count;
	codebook->axes = allocate_zeroed(values, sizeof(float));
	for (size_t a = 0; a < axis_count; a++)
		memcpy(codebook->axes + a * training->dims,
		       training->rows + a * training->count / axis_count * training->dims,
		       training->dims * sizeof(float));
	orthonormalise(codebook);

	for (int round = 0; round < SUBSPACE_ITERATIONS; round++)
	{
		Iteration iteration = {training, codebook->axes, allocate_zeroed(values, sizeof(float))};
		parallel_for(axis_count, 4, multiply_by_covariance, &iteration);
		free_zeroed(codebook->axes, values * sizeof(float));
		codebook->axes = iteration.next;
		orthonormalise(codebook);
	}
}

/* With a tail of t, the product's deviation is at least (1 - t) / sqrt(axes). */
static double
largest_good_tail(uint32_t axes, uint32_t dims)
{
	double by_deviation = TAIL_DEVIATIONS / (sqrt(axes) + TAIL_DEVIATIONS);

	return axes > 0 && axes <= dims / 4 ? fmax(GOOD_TAIL, by_deviation) : GOOD_TAIL;
}

/*
 * Tries 64, 128 and 256 axes, while they take no more bytes than the high plane. They are judged on
 * an eighth of the sample that they were not fitted to.
 */
static void
choose_axes(Codebook *codebook, const CentredRows *sample)
{
	size_t held_out = sample->count / 8;
	CentredRows training = {sample->rows, sample->count - held_out, sample->dims};

	for (uint32_t axes = CHUNK_BYTES; axes <= MIN(MAX_AXES, codebook->dims / 2); axes *= 2)
	{
		if (2 * axes > training.count)
			return;
		fit_axes(codebook, &training, axes);
		Energy energy = energy_of(codebook, sample->rows + training.count * sample->dims, held_out);
		if (energy.tail < largest_good_tail(axes, codebook->dims) * energy.total)
			return;
		drop_axes(codebook);
		if (energy.tail >= HOPELESS_TAIL * energy.total)
			return;
	}
}

Codebook
codebook_fit(const float *directions, size_t count, uint32_t dims, size_t rows)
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
		CentredRows sample = centred_sample(&codebook, directions, count);
		choose_axes(&codebook, &sample);
		sample_free(&sample);
	}
	return codebook;
}

static Energy
energy_under(const Codebook *codebook, const float *directions, size_t count)
{
	CentredRows sample = centred_sample(codebook, directions, count);
	Energy energy = energy_of(codebook, sample.rows, count);
	sample_free(&sample);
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
	bool axes_miss =
		old.tail >
		(largest_good_tail(codebook->axis_count, codebook->dims) + GOOD_TAIL) * old.total;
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
