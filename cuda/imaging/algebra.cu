/*
 * The imaging service's GPU back end: cuBLAS and cuSOLVER, all on the default stream.
 *
 * The libraries store a matrix column after column, so they see each of ours transposed.
 */
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cusolverDn.h>

extern "C"
{
#include "imaging/algebra.h"
}

#include "imaging/kernels.cuh"

/* The matrix came from float32, so more sweeps than this asks for would gain nothing. */
#define JACOBI_TOLERANCE 1e-12
/* Half a product of a lower order has too few tiles to occupy a large card. */
#define LEAST_ORDER_FOR_SYRK 1024

static const JobCalls *job;
static cublasHandle_t blas;
static cusolverDnHandle_t lapack;
static syevjInfo_t jacobi_settings;

static void
check(cudaError_t error)
{
	if (error != cudaSuccess)
		job->fail(STATUS_FAILED, "CUDA failed: %s", cudaGetErrorString(error));
}

static void
check_blas(cublasStatus_t status)
{
	if (status != CUBLAS_STATUS_SUCCESS)
		job->fail(STATUS_FAILED, "cuBLAS failed: %s", cublasGetStatusString(status));
}

static void
check_solver(cusolverStatus_t status)
{
	if (status != CUSOLVER_STATUS_SUCCESS)
		job->fail(STATUS_FAILED, "cuSOLVER failed with status %d", (int) status);
}

static unsigned
blocks_for(size_t count, int each)
{
	return (unsigned) ((count + each - 1) / each);
}

static size_t
default_memory_limit(void)
{
	size_t free_bytes;
	size_t total_bytes;

	check(cudaMemGetInfo(&free_bytes, &total_bytes));
	return total_bytes / 4 * 3; /* the rest is for the libraries' own workspace */
}

static void *
allocate(size_t bytes)
{
	void *memory;

	if (cudaMalloc(&memory, bytes) == cudaSuccess)
		return memory;
	cudaGetLastError(); /* or the next launch would be blamed */
	return NULL;
}

static void
release(void *memory, size_t bytes)
{
	cudaMemset(memory, 0, bytes);
	cudaDeviceSynchronize();
	cudaFree(memory);
}

static void
upload(void *to, const void *from_host, size_t bytes)
{
	check(cudaMemcpy(to, from_host, bytes, cudaMemcpyHostToDevice));
}

static void
download(void *to_host, const void *from, size_t bytes)
{
	check(cudaMemcpy(to_host, from, bytes, cudaMemcpyDeviceToHost));
}

static void
wait_for_device(void)
{
	check(cudaDeviceSynchronize());
}

static void
widen(float *to, const uint8_t *from, size_t count)
{
	widen_kernel<<<blocks_for(count, THREADS), THREADS, 0>>>(to, from, count);
	check(cudaGetLastError());
}

static void
centre(Matrix matrix, float *means, double *squares)
{
	centre_kernel<<<blocks_for(matrix.columns, STRIP), dim3(STRIP, STRIP)>>>(matrix, means,
	                                                                         squares);
	check(cudaGetLastError());
}

/* (a b)' = b' a' */
static void
multiply(Matrix product, Matrix a, Matrix b, bool transpose_b)
{
	const float one = 1;
	const float zero = 0;

	check_blas(cublasSgemm(blas, transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N,
	                       product.columns, product.rows, a.columns, &one, b.values, b.columns,
	                       a.values, a.columns, &zero, product.values, product.columns));
}

/* On tensor cores where the card has TF32. Sums are still float32. */
static void
multiply_roughly(Matrix product, Matrix a, Matrix b, bool transpose_b)
{
	check_blas(cublasSetMathMode(blas, CUBLAS_TF32_TENSOR_OP_MATH));
	multiply(product, a, b, transpose_b);
	check_blas(cublasSetMathMode(blas, CUBLAS_DEFAULT_MATH));
}

static void
gram(Matrix product, Matrix a, bool of_columns)
{
	const float one = 1;
	const float zero = 0;

	if (!of_columns && product.rows < LEAST_ORDER_FOR_SYRK)
	{
		multiply(product, a, a, true);
		return;
	}
	check_blas(cublasSsyrk(blas, CUBLAS_FILL_MODE_UPPER, of_columns ? CUBLAS_OP_N : CUBLAS_OP_T,
	                       product.rows, of_columns ? a.rows : a.columns, &one, a.values, a.columns,
	                       &zero, product.values, product.columns));
}

/* Both solvers leave the largest eigenvalue last. */
static void
solve(double *a, int order, bool by_jacobi, double *values, int *info)
{
	const cusolverEigMode_t mode = CUSOLVER_EIG_MODE_VECTOR;
	const cublasFillMode_t fill = CUBLAS_FILL_MODE_LOWER;
	int count = 0;

	check_solver(by_jacobi ? cusolverDnDsyevj_bufferSize(lapack, mode, fill, order, a, order,
	                                                     values, &count, jacobi_settings)
	                       : cusolverDnDsyevd_bufferSize(lapack, mode, fill, order, a, order,
	                                                     values, &count));

	double *work = (double *) job->take(((size_t) count + 1) * sizeof(double));

	check_solver(by_jacobi ? cusolverDnDsyevj(lapack, mode, fill, order, a, order, values, work,
	                                          count, info, jacobi_settings)
	                       : cusolverDnDsyevd(lapack, mode, fill, order, a, order, values, work,
	                                          count, info));
	wait_for_device();
	job->give_back(work);
}

static void
eigen(Matrix matrix, bool by_jacobi, double *values_on_host)
{
	size_t order = matrix.rows;
	unsigned blocks = blocks_for(order * order, THREADS);
	double *a = (double *) job->take(order * order * sizeof(double));
	double *values = (double *) job->take(order * sizeof(double));
	int *info = (int *) job->take(sizeof(int));
	int info_on_host;

	symmetric_kernel<<<blocks, THREADS, 0>>>(a, matrix.values, order);
	check(cudaGetLastError());
	solve(a, matrix.rows, by_jacobi, values, info);
	download(&info_on_host, info, sizeof(int));
	if (info_on_host != 0)
		job->fail(STATUS_FAILED, "the eigensolver did not converge (cuSOLVER code %d)",
		          info_on_host);

	reverse_rows_kernel<<<blocks, THREADS, 0>>>(matrix.values, a, order);
	check(cudaGetLastError());
	download(values_on_host, values, order * sizeof(double));
	reverse_values(values_on_host, matrix.rows);
	job->give_back(info);
	job->give_back(values);
	job->give_back(a);
}

static void
normalize_rows(Matrix matrix)
{
	normalize_rows_kernel<<<matrix.rows, THREADS, 0>>>(matrix);
	check(cudaGetLastError());
}

static void
project(Basis basis, const uint8_t *images, int count, int64_t *sums)
{
	dim3 blocks(blocks_for(count, TILE), blocks_for(basis.components, TILE), PIXEL_SHARES);

	check(cudaMemsetAsync(sums, 0, sizeof *sums * count * basis.components));
	project_kernel<<<blocks, dim3(TILE, TILE)>>>(basis, images, count, sums);
	check(cudaGetLastError());
}

static void
resample(Resampling pass, const Window *windows, const uint8_t *from, uint8_t *to)
{
	size_t count = resampled_count(pass);

	resample_kernel<<<blocks_for(count, THREADS), THREADS, 0>>>(pass, windows, from, to, count);
	check(cudaGetLastError());
}

/* What an earlier attempt got done is kept: the card may only have been full. */
static const char *
start_libraries(int device)
{
	cudaError_t error = cudaSetDevice(device);

	if (error == cudaSuccess)
		error = cudaFree(NULL); /* makes the context */
	if (error != cudaSuccess)
		return cudaGetErrorString(error);
	if (!blas && cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS)
	{
		blas = NULL;
		return "cuBLAS did not start";
	}
	if (cusolverDnCreate(&lapack) != CUSOLVER_STATUS_SUCCESS)
		return "cuSOLVER did not start";
	check_solver(cusolverDnCreateSyevjInfo(&jacobi_settings));
	check_solver(cusolverDnXsyevjSetTolerance(jacobi_settings, JACOBI_TOLERANCE));
	return NULL;
}

extern "C" const Algebra *
open_gpu_algebra(const JobCalls *job_calls, int device, const char **reason)
{
	static const Algebra gpu = {
		.on_gpu = true,
		.default_memory_limit = default_memory_limit,
		.allocate = allocate,
		.release = release,
		.upload = upload,
		.download = download,
		.wait = wait_for_device,
		.widen = widen,
		.centre = centre,
		.multiply = multiply,
		.multiply_roughly = multiply_roughly,
		.gram = gram,
		.eigen = eigen,
		.normalize_rows = normalize_rows,
		.project = project,
		.resample = resample,
	};

	job = job_calls;
	*reason = start_libraries(device);
	cudaGetLastError();
	return *reason ? NULL : &gpu;
}
