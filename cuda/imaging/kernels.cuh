/* The imaging kernels. Every sum of floats has a fixed order, so training repeats to the bit. */
#ifndef FACEVEC_CUDA_IMAGING_KERNELS_CUH
#define FACEVEC_CUDA_IMAGING_KERNELS_CUH

#define THREADS 256 /* a power of two, for the halving in normalize_rows_kernel */
#define STRIP 32    /* a warp reads 128 adjacent bytes of a row */
#define TILE 16     /* TILE x TILE is THREADS */
/* MID_GREY * MAX_WEIGHT * TILE_PIXELS is far below 2^31. */
#define TILE_PIXELS 64
/* So that a hundred images make enough blocks for a large card. */
#define PIXEL_SHARES 16

static __device__ size_t
thread_number(void)
{
	return (size_t) blockIdx.x * blockDim.x + threadIdx.x;
}

/*
 * Bytes to floats, a thread each.
 * Grid: count / THREADS, rounded up. Block: THREADS. Shared memory: none.
 */
static __global__ void
widen_kernel(float *to, const uint8_t *from, size_t count)
{
	size_t i = thread_number();

	if (i < count)
		to[i] = from[i];
}

/* Adds up `part` over the threads with this threadIdx.x, and gives the sum to them all. */
static __device__ double
column_total(double part)
{
	__shared__ double parts[STRIP][STRIP];
	double total = 0;

	parts[threadIdx.y][threadIdx.x] = part;
	__syncthreads();
	for (int i = 0; i < STRIP; i++)
		total += parts[i][threadIdx.x];
	__syncthreads();
	return total;
}

/*
 * Subtracts each column's mean. threadIdx.x is the column, and threadIdx.y strides over rows.
 * Grid: columns / STRIP, rounded up. Block: STRIP x STRIP. Shared memory: 8 kB of partial sums.
 */
static __global__ void
__launch_bounds__(STRIP *STRIP) centre_kernel(Matrix matrix, float *means, double *squares)
{
	int column = blockIdx.x * STRIP + threadIdx.x;
	size_t rows = column < matrix.columns ? matrix.rows : 0;
	double sum = 0;

	for (size_t row = threadIdx.y; row < rows; row += STRIP)
		sum += matrix.values[row * matrix.columns + column];

	float mean = (float) (column_total(sum) / matrix.rows);

	sum = 0;
	for (size_t row = threadIdx.y; row < rows; row += STRIP)
	{
		float value = matrix.values[row * matrix.columns + column] - mean;

		matrix.values[row * matrix.columns + column] = value;
		sum += (double) value * value;
	}
	sum = column_total(sum);
	if (threadIdx.y == 0 && rows > 0)
	{
		means[column] = mean;
		squares[column] = sum;
	}
}

/*
 * The whole symmetric matrix in double, from its lower triangle, a thread an element.
 * Grid: order^2 / THREADS, rounded up. Block: THREADS. Shared memory: none.
 */
static __global__ void
symmetric_kernel(double *whole, const float *lower, size_t order)
{
	size_t at = thread_number();
	size_t row = at / order;
	size_t column = at % order;

	if (row < order)
		whole[at] = lower[row >= column ? at : column * order + row];
}

/*
 * A square matrix in float with its last row first, a thread an element.
 * Grid: order^2 / THREADS, rounded up. Block: THREADS. Shared memory: none.
 */
static __global__ void
reverse_rows_kernel(float *to, const double *from, size_t order)
{
	size_t at = thread_number();
	size_t row = at / order;

	if (row < order)
		to[at] = (float) from[(order - 1 - row) * order + at % order];
}

/*
 * Scales each row to unit length.
 * Grid: a block a row. Block: THREADS. Shared memory: 2 kB of partial sums.
 */
static __global__ void
normalize_rows_kernel(Matrix matrix)
{
	__shared__ double parts[THREADS];
	float *row = matrix.values + (size_t) blockIdx.x * matrix.columns;
	double sum = 0;

	for (int i = threadIdx.x; i < matrix.columns; i += THREADS)
		sum += (double) row[i] * row[i];
	parts[threadIdx.x] = sum;
	__syncthreads();
	for (unsigned half = THREADS / 2; half > 0; half /= 2)
	{
		if (threadIdx.x < half)
			parts[threadIdx.x] += parts[threadIdx.x + half];
		__syncthreads();
	}

	float factor = (float) (1 / sqrt(parts[0]));

	for (int i = threadIdx.x; i < matrix.columns; i += THREADS)
		row[i] *= factor;
}

/*
 * As basis_products, a thread a share of a sum, which starts at zero: threadIdx.y is its image,
 * threadIdx.x its component. Grid: count / TILE x components / TILE, both rounded up, x
 * PIXEL_SHARES. Block: TILE x TILE. Shared memory: 8,320 bytes, for TILE_PIXELS of each image and
 * each component of the block. The spare column keeps the rows of a tile in different banks.
 */
static __global__ void
project_kernel(Basis basis, const uint8_t *images, int count, int64_t *sums)
{
	__shared__ int centred[TILE][TILE_PIXELS + 1];
	__shared__ int weights[TILE][TILE_PIXELS + 1];
	int image = blockIdx.x * TILE + threadIdx.y;
	int component = blockIdx.y * TILE + threadIdx.x;
	int loaded_component = blockIdx.y * TILE + threadIdx.y;
	int64_t sum = 0;

	for (int first = blockIdx.z * TILE_PIXELS; first < basis.pixels;
	     first += PIXEL_SHARES * TILE_PIXELS)
	{
		int part = 0;

		for (int i = threadIdx.x; i < TILE_PIXELS; i += TILE)
		{
			bool inside = first + i < basis.pixels;

			centred[threadIdx.y][i] =
				inside && image < count
					? images[(size_t) image * basis.pixels + first + i] - MID_GREY
					: 0;
			weights[threadIdx.y][i] =
				inside && loaded_component < basis.components
					? basis.weights[(size_t) loaded_component * basis.pixels + first + i]
					: 0;
		}
		__syncthreads();
		for (int i = 0; i < TILE_PIXELS; i++)
			part += centred[threadIdx.y][i] * weights[threadIdx.x][i];
		sum += part;
		__syncthreads();
	}
	if (image < count && component < basis.components)
		atomicAdd((unsigned long long *) sums + (size_t) image * basis.components + component,
		          (unsigned long long) sum);
}

/*
 * One pass of Lanczos resampling, a thread an output pixel.
 * Grid: count / THREADS, rounded up. Block: THREADS. Shared memory: none.
 */
static __global__ void
resample_kernel(Resampling pass, const Window *windows, const uint8_t *from, uint8_t *to,
                size_t count)
{
	size_t at = thread_number();
	size_t line = at / pass.inner;

	if (at < count)
		to[at] = resampled_pixel(pass, windows, from, line / pass.outputs, line % pass.outputs,
		                         at % pass.inner);
}

#endif
