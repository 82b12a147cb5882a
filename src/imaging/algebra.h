/* The linear algebra that a back end provides. Pointers are to its own memory unless noted. */
#ifndef FACEVEC_IMAGING_ALGEBRA_H
#define FACEVEC_IMAGING_ALGEBRA_H

#include <stdbool.h>
#include <stddef.h>

#include "common/pixels/lanczos.h"
#include "common/pixels/products.h"
#include "common/imaging_protocol.h"

/* Row after row, without gaps. */
typedef struct Matrix
{
	float *values;
	int rows;
	int columns;
} Matrix;

/* The running job's, for a back end's workspace and errors. Any of them may end the job. */
typedef struct JobCalls
{
	void *(*take)(size_t bytes);
	void (*give_back)(void *memory);
	void (*fail)(Status status, const char *format, ...); /* does not return */
} JobCalls;

typedef struct Algebra
{
	bool on_gpu;
	size_t (*default_memory_limit)(void); /* GPUs only */

	void *(*allocate)(size_t bytes);             /* NULL if there is no memory */
	void (*release)(void *memory, size_t bytes); /* erases it; never fails */
	void (*upload)(void *to, const void *from_host, size_t bytes);
	void (*download)(void *to_host, const void *from, size_t bytes);
	void (*wait)(void); /* until all work is done */

	void (*widen)(float *to, const uint8_t *from, size_t count);
	/* Subtracts each column's mean, and sums the squares that are left in it. */
	void (*centre)(Matrix matrix, float *means, double *squares);
	/* product = a b, or a b' if `transpose_b`. */
	void (*multiply)(Matrix product, Matrix a, Matrix b, bool transpose_b);
	/* The same, but the operands may be rounded to 11 significant bits. */
	void (*multiply_roughly)(Matrix product, Matrix a, Matrix b, bool transpose_b);
	/* The lower triangle of a a', or of a' a if `of_columns`. */
	void (*gram)(Matrix product, Matrix a, bool of_columns);
	/*
	 * Replaces a positive semi-definite matrix, given by its lower triangle, with its eigenvectors
	 * as rows, the largest eigenvalue first. Works in double.
	 */
	void (*eigen)(Matrix matrix, bool by_jacobi, double *values_on_host);
	void (*normalize_rows)(Matrix matrix);
	/* As basis_products, for any number of images. */
	void (*project)(Basis basis, const uint8_t *images, int count, int64_t *sums);
	/* Sets each to[outer][output][inner] to resampled_pixel(). */
	void (*resample)(Resampling pass, const Window *windows, const uint8_t *from, uint8_t *to);
} Algebra;

static inline size_t
resampled_count(Resampling pass)
{
	return (size_t) pass.outer * pass.outputs * pass.inner;
}

/* The weights follow the windows. */
static inline ALSO_ON_GPU uint8_t
resampled_pixel(Resampling pass, const Window *windows, const uint8_t *from, size_t outer,
                size_t output, size_t inner)
{
	const int32_t *weights = (const int32_t *) (windows + pass.outputs) + output * pass.stride;
	const uint8_t *first =
		from + (outer * pass.inputs + windows[output].first) * pass.inner + inner;
	int32_t sum = 0;

	for (int i = 0; i < windows[output].count; i++)
		sum += first[(size_t) i * pass.inner] * weights[i];
	return to_pixel(sum);
}

/* For solvers that give the smallest eigenvalue first. */
static inline void
reverse_values(double *values, int count)
{
	for (int low = 0, high = count - 1; low < high; low++, high--)
	{
		double value = values[low];

		values[low] = values[high];
		values[high] = value;
	}
}

extern const Algebra *open_cpu_algebra(const JobCalls *job, int threads);

/* The entry point of the GPU back end's shared object. NULL, and a reason, if it cannot run. */
typedef const Algebra *OpenGpuAlgebra(const JobCalls *job, int device, const char **reason);
#define OPEN_GPU_ALGEBRA "open_gpu_algebra"

#endif
