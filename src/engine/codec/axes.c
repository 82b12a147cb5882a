#include "engine/codec/axes.h"

#include <math.h>
#include <string.h>

#include "common/service/memory.h"
#include "engine/base/background.h"
#include "engine/base/pool.h"
#include "engine/codec/vector.h"

/* Axes that share a reading of the sample. */
#define PIECE_AXES 8

void
centred_rows_free(CentredRows *sample)
{
	free_zeroed(sample->rows, sample->count * sample->dims * sizeof(float));
}

CentredRows
training_rows(CentredRows sample)
{
	return (CentredRows){sample.rows, sample.count - sample.count / 8, sample.dims};
}

CentredRows
held_out_rows(CentredRows sample)
{
	size_t first = training_rows(sample).count;

	return (CentredRows){sample.rows + first * sample.dims, sample.count - first, sample.dims};
}

Energy
energy_of(const float *axes, size_t count, CentredRows sample, double *along)
{
	Energy energy = {0};
	float head[count + 1];

	for (size_t a = 0; along && a < count; a++)
		along[a] = 0;
	for (size_t r = 0; r < sample.count; r++)
	{
		const float *row = sample.rows + r * sample.dims;
		double total = vector_dot(row, row, sample.dims);

		matrix_times_vector(head, axes, count, row, sample.dims);
		energy.total += total;
		energy.tail += total - vector_dot(head, head, count);
		for (size_t a = 0; along && a < count; a++)
			along[a] += (double) head[a] * head[a];
	}
	explicit_bzero(head, sizeof head);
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
orthonormalise(float *axes, size_t count, size_t dims)
{
	double *basis = allocate_zeroed(count * dims, sizeof(double));

	for (size_t a = 0; a < count; a++)
	{
		float *stored = axes + a * dims;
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
	free_zeroed(basis, count * dims * sizeof(double));
}

typedef struct Iteration
{
	CentredRows training;
	const float *axes;
	float *next;
} Iteration;

/* next = covariance . axes, for some of the axes */
static void
multiply_by_covariance(void *context, size_t begin, size_t end)
{
	const Iteration *iteration = context;
	size_t dims = iteration->training.dims;
	float weights[PIECE_AXES];

	for (size_t r = 0; r < iteration->training.count; r++)
	{
		const float *row = iteration->training.rows + r * dims;
		matrix_times_vector(weights, iteration->axes + begin * dims, end - begin, row, dims);
		for (size_t a = begin; a < end; a++)
			vector_add_scaled(iteration->next + a * dims, weights[a - begin], row, dims);
	}
}

/* Subspace iteration, started from rows of the sample. */
float *
fit_axes(CentredRows training, size_t count, int rounds)
{
	size_t dims = training.dims;
	float *axes = allocate_zeroed(count * dims, sizeof(float));

	for (size_t a = 0; a < count; a++)
		memcpy(axes + a * dims, training.rows + a * training.count / count * dims,
		       dims * sizeof(float));
	orthonormalise(axes, count, dims);

	for (int round = 0; round < rounds && !background_is_cancelled(); round++)
	{
		Iteration iteration = {training, axes, allocate_zeroed(count * dims, sizeof(float))};
		parallel_for(count, PIECE_AXES, multiply_by_covariance, &iteration);
		free_axes(axes, count, dims);
		axes = iteration.next;
		orthonormalise(axes, count, dims);
	}
	return axes;
}

void
free_axes(float *axes, size_t count, size_t dims)
{
	free_zeroed(axes, count * dims * sizeof(float));
}
