#include "engine/codec/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/codec/layout.h"
#include "engine/base/memory.h"
#include "engine/base/pool.h"
#include "engine/codec/vector.h"

#define FEWEST_ROWS_FOR_AXES 16384
#define MOST_DIMS_FOR_AXES 4096 /* codec.h's SKETCH_SLACK holds up to here */
#define SUBSPACE_ITERATIONS 3

/* The share of the variance outside the axes is the bound's width; four bits have 0.11. */
#define GOOD_TAIL 0.06
#define HOPELESS_TAIL 0.5

typedef struct Sample
{
	float *rows; /* [count][dims], centred */
	size_t count;
	size_t dims;
} Sample;

static Sample
centred_sample(const Model *model, const float *directions, size_t count)
{
	Sample sample = {allocate_zeroed(count * model->dims, sizeof(float)), count, model->dims};
	memcpy(sample.rows, directions, count * model->dims * sizeof(float));
	for (size_t row = 0; row < count; row++)
		vector_add_scaled(sample.rows + row * sample.dims, -1, model->centre, sample.dims);
	return sample;
}

static void
sample_free(Sample *sample)
{
	free_zeroed(sample->rows, sample->count * sample->dims * sizeof(float));
}

/* The sample's variance, and the part of it that lies outside the model's axes. */
typedef struct Energy
{
	double total;
	double tail;
} Energy;

static Energy
energy_of(const Model *model, const float *rows, size_t count)
{
	Energy energy = {0};
	float head[MAX_AXES];
	for (const float *row = rows; row < rows + count * model->dims; row += model->dims)
	{
		double total = vector_dot(row, row, model->dims);
		matrix_times_vector(head, model->axes, model->axis_count, row, model->dims);
		energy.total += total;
		energy.tail += total - vector_dot(head, head, model->axis_count);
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
orthonormalise(Model *model)
{
	size_t dims = model->dims;
	double *basis = allocate_zeroed(model->axis_count * dims, sizeof(double));

	for (size_t a = 0; a < model->axis_count; a++)
	{
		float *stored = model->axes + a * dims;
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
	free_zeroed(basis, model->axis_count * dims * sizeof(double));
}

typedef struct Iteration
{
	const Sample *training;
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
drop_axes(Model *model)
{
	free_zeroed(model->axes, (size_t) model->axis_count * model->dims * sizeof(float));
	model->axes = NULL;
	model->axis_count = 0;
}

/* Subspace iteration, started from rows of the sample. */
static void
fit_axes(Model *model, const Sample *training, uint32_t axis_count)
{
	size_t values = axis_count * training->dims;

	model->axis_count = axis_count;
	model->axes = allocate_zeroed(values, sizeof(float));
	for (size_t a = 0; a < axis_count; a++)
		memcpy(model->axes + a * training->dims,
		       training->rows + a * training->count / axis_count * training->dims,
		       training->dims * sizeof(float));
	orthonormalise(model);

	for (int round = 0; round < SUBSPACE_ITERATIONS; round++)
	{
		Iteration iteration = {training, model->axes, allocate_zeroed(values, sizeof(float))};
		parallel_for(axis_count, 4, multiply_by_covariance, &iteration);
		free_zeroed(model->axes, values * sizeof(float));
		model->axes = iteration.next;
		orthonormalise(model);
	}
}

/* The fewest axes that describe rows they were not fitted to, in no more bytes than four bits. */
static void
choose_axes(Model *model, const Sample *sample)
{
	size_t held_out = sample->count / 8;
	Sample training = {sample->rows, sample->count - held_out, sample->dims};

	for (uint32_t axes = CHUNK_BYTES; axes <= MIN(MAX_AXES, model->dims / 2); axes *= 2)
	{
		if (2 * axes > training.count)
			return;
		fit_axes(model, &training, axes);
		Energy energy = energy_of(model, sample->rows + training.count * sample->dims, held_out);
		if (energy.tail < GOOD_TAIL * energy.total)
			return;
		drop_axes(model);
		if (energy.tail >= HOPELESS_TAIL * energy.total)
			return;
	}
}

Model
model_fit(const float *directions, size_t count, uint32_t dims, size_t rows)
{
	Model model = {.dims = dims, .centre = allocate_zeroed(dims, sizeof(float))};
	if (count < FEWEST_ROWS_TO_FIT)
		return model;

	/* In double: under a large common offset the directions differ only in their last digits. */
	double *sum = allocate_zeroed(dims, sizeof(double));
	for (size_t row = 0; row < count; row++)
		for (size_t i = 0; i < dims; i++)
			sum[i] += directions[row * dims + i];
	for (size_t i = 0; i < dims; i++)
		model.centre[i] = (float) (sum[i] / (double) count);
	free_zeroed(sum, dims * sizeof(double));

	if (rows >= FEWEST_ROWS_FOR_AXES && dims <= MOST_DIMS_FOR_AXES)
	{
		Sample sample = centred_sample(&model, directions, count);
		choose_axes(&model, &sample);
		sample_free(&sample);
	}
	return model;
}

static Energy
energy_under(const Model *model, const float *directions, size_t count)
{
	Sample sample = centred_sample(model, directions, count);
	Energy energy = energy_of(model, sample.rows, count);
	sample_free(&sample);
	return energy;
}

bool
model_is_outdated(const Model *model, const Model *fitted, const float *directions, size_t count)
{
	if (count < FEWEST_ROWS_TO_FIT)
		return vector_max_abs(model->centre, model->dims) > 0;

	Energy old = energy_under(model, directions, count);
	Energy new = energy_under(fitted, directions, count);
	bool axes_miss = old.tail > 2 * GOOD_TAIL * old.total;
	return old.total > 1.5 * new.total + 1e-12 * (double) count ||
	       (axes_miss && (model->axis_count > 0 || fitted->axis_count > 0));
}

void
model_free(Model *model)
{
	drop_axes(model);
	free_zeroed(model->centre, model->dims * sizeof(float));
	model->centre = NULL;
}
