/* The CPU back end: OpenBLAS and its LAPACK. */
#include <cblas.h>
#include <math.h>
#include <omp.h>
#include <string.h>
#include <sys/mman.h>

#include "common/vectorized.h"
#include "imaging/algebra.h"

#define STRIP_COLUMNS 256 /* a kilobyte of each row, so that threads read whole cache lines */
#define JACOBI_SHIFT 1e-6 /* of the trace: above the rounding error of a float32 product */

/* Fortran passes the length of each text last. */
extern void dsyevd_(const char *job, const char *triangle, const int *order, double *a,
                    const int *lda, double *values, double *work, const int *work_count,
                    int *integers, const int *integer_count, int *info, size_t, size_t);
extern void dgesvj_(const char *shape, const char *job_u, const char *job_v, const int *rows,
                    const int *columns, double *a, const int *lda, double *values,
                    const int *v_rows, double *v, const int *ldv, double *work,
                    const int *work_count, int *info, size_t, size_t, size_t);

static const JobCalls *job;

/* Mapped, because huge pages make the passes over all images quicker. */
static void *
allocate(size_t bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, bytes, MADV_HUGEPAGE);
	return memory;
}

static void
release(void *memory, size_t bytes)
{
	explicit_bzero(memory, bytes);
	munmap(memory, bytes);
}

static void
copy(void *to, const void *from, size_t bytes)
{
	memcpy(to, from, bytes);
}

static void
nothing_to_wait_for(void)
{
}

static void
widen(float *to, const uint8_t *from, size_t count)
{
#pragma omp parallel for simd
	for (size_t i = 0; i < count; i++)
		to[i] = from[i];
}

VECTORIZED static void
centre_strip(Matrix matrix, int first, int width, float *restrict means, double *restrict squares)
{
	double sums[STRIP_COLUMNS] = {0};

	for (size_t row = 0; row < (size_t) matrix.rows; row++)
		for (int i = 0; i < width; i++)
			sums[i] += matrix.values[row * matrix.columns + first + i];
	for (int i = 0; i < width; i++)
	{
		means[i] = sums[i] / matrix.rows;
		squares[i] = 0;
	}
	for (size_t row = 0; row < (size_t) matrix.rows; row++)
	{
		float *values = matrix.values + row * matrix.columns + first;

		for (int i = 0; i < width; i++)
		{
			values[i] -= means[i];
			squares[i] += (double) values[i] * values[i];
		}
	}
}

static void
centre(Matrix matrix, float *means, double *squares)
{
#pragma omp parallel for
	for (int first = 0; first < matrix.columns; first += STRIP_COLUMNS)
		centre_strip(matrix, first, MIN(matrix.columns - first, STRIP_COLUMNS), means + first,
		             squares + first);
}

static void
multiply(Matrix product, Matrix a, Matrix b, bool transpose_b)
{
	cblas_sgemm(CblasRowMajor, CblasNoTrans, transpose_b ? CblasTrans : CblasNoTrans, product.rows,
	            product.columns, a.columns, 1, a.values, a.columns, b.values, b.columns, 0,
	            product.values, product.columns);
}

static void
gram(Matrix product, Matrix a, bool of_columns)
{
	cblas_ssyrk(CblasRowMajor, CblasLower, of_columns ? CblasTrans : CblasNoTrans, product.rows,
	            of_columns ? a.rows : a.columns, 1, a.values, a.columns, 0, product.values,
	            product.columns);
}

/* Leaves the vectors in reverse order. */
static int
divide_and_conquer(double *a, int order, double *values)
{
	int work_count = 1 + 6 * order + 2 * order * order;
	int integer_count = 3 + 5 * order;
	double *work = job->take(work_count * sizeof(double) + integer_count * sizeof(int));
	int info;

	dsyevd_("V", "L", &order, a, &order, values, work, &work_count, (int *) (work + work_count),
	        &integer_count, &info, 1, 1);
	job->give_back(work);
	reverse_values(values, order);
	return info;
}

/*
 * One-sided Jacobi: this matrix's singular values and vectors are its eigenvalues and vectors. The
 * sweeps never settle on a singular matrix, so a shift, which moves no eigenvector, lifts it first.
 */
static int
jacobi(double *a, int order, double *values)
{
	int work_count = 2 * order + 6;
	double *work = job->take(work_count * sizeof(double));
	double shift = JACOBI_SHIFT * cblas_dasum(order, a, order + 1);
	int one = 1;
	int info;

	cblas_daxpy(order, 1, &shift, 0, a, order + 1);
	dgesvj_("G", "U", "N", &order, &order, a, &order, values, &one, NULL, &one, work, &work_count,
	        &info, 1, 1, 1);
	for (int i = 0; i < order; i++)
		values[i] = values[i] * work[0] - shift;
	job->give_back(work);
	return info;
}

static void
eigen(Matrix matrix, bool by_jacobi, double *values)
{
	size_t order = matrix.rows;
	double *a = job->take(order * order * sizeof *a);

	for (size_t i = 0; i < order; i++)
		for (size_t j = 0; j <= i; j++)
			a[i * order + j] = a[j * order + i] = matrix.values[i * order + j];

	int info = (by_jacobi ? jacobi : divide_and_conquer)(a, order, values);

	if (info != 0)
		job->fail(STATUS_FAILED, "the eigensolver did not converge (LAPACK code %d)", info);
	for (size_t i = 0; i < order; i++)
		for (size_t j = 0; j < order; j++)
			matrix.values[i * order + j] = a[(by_jacobi ? i : order - 1 - i) * order + j];
	job->give_back(a);
}

static void
normalize_rows(Matrix matrix)
{
	for (size_t row = 0; row < (size_t) matrix.rows; row++)
	{
		float *values = matrix.values + row * matrix.columns;

		cblas_sscal(matrix.columns, 1 / sqrt(cblas_dsdot(matrix.columns, values, 1, values, 1)),
		            values, 1);
	}
}

static void
project(Basis basis, const uint8_t *images, int count, int64_t *sums)
{
#pragma omp parallel for
	for (int first = 0; first < count; first += IMAGES_PER_PASS)
		basis_products(basis, images + (size_t) first * basis.pixels,
		               MIN(count - first, IMAGES_PER_PASS),
		               sums + (size_t) first * basis.components);
}

VECTORIZED static void
resample_outer(Resampling pass, const Window *windows, const uint8_t *from, int outer, uint8_t *to)
{
	/* Apart, so that the compiler sees that a row's inputs are adjacent. */
	if (pass.inner == 1)
		for (int output = 0; output < pass.outputs; output++)
			*to++ = resampled_pixel(pass, windows, from, outer, output, 0);
	else
		for (int output = 0; output < pass.outputs; output++)
			for (int inner = 0; inner < pass.inner; inner++)
				*to++ = resampled_pixel(pass, windows, from, outer, output, inner);
}

static void
resample(Resampling pass, const Window *windows, const uint8_t *from, uint8_t *to)
{
#pragma omp parallel for
	for (int outer = 0; outer < pass.outer; outer++)
		resample_outer(pass, windows, from, outer, to + (size_t) outer * pass.outputs * pass.inner);
}

const Algebra *
open_cpu_algebra(const JobCalls *job_calls, int threads)
{
	static const Algebra cpu = {
		.allocate = allocate,
		.release = release,
		.upload = copy,
		.download = copy,
		.wait = nothing_to_wait_for,
		.widen = widen,
		.centre = centre,
		.multiply = multiply,
		.multiply_roughly = multiply,
		.gram = gram,
		.eigen = eigen,
		.normalize_rows = normalize_rows,
		.project = project,
		.resample = resample,
	};

	job = job_calls;
	openblas_set_num_threads(threads);
	omp_set_num_threads(threads);
	return &cpu;
}
