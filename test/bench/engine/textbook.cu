#include <math.h>
#include <stdio.h>

extern "C"
{
#include "common/metric.h"
#include "textbook.h"
}

#define REPEATS 5

/* A linear texture holds 2^27 texels on every card, so a gallery is read in slabs. */
#define SLAB_FLOATS ((size_t) 1 << 27)

typedef enum Variant
{
	PLAIN,
	CONSTANT_PROBE,
	TEXTURE_GALLERY,
	WARP_A_ROW,
} Variant;

static const char *const variant_names[] = {"a thread a row", "probe in constant memory",
                                            "gallery through texture", "a warp a row"};

__constant__ float constant_probe[FACEVEC_MAX_DIMS];

typedef struct Problem
{
	float *gallery; /* [rows][dims] */
	float *probe;
	float *scores;
	size_t rows;
	unsigned dims;
	cudaTextureObject_t texture;
} Problem;

template <Variant VARIANT>
__global__ static void
score_rows(Problem problem)
{
	const unsigned lanes = VARIANT == WARP_A_ROW ? 32 : 1;
	size_t row = ((size_t) blockIdx.x * blockDim.x + threadIdx.x) / lanes;
	float dot = 0;

	if (row >= problem.rows)
		return;
	for (unsigned i = threadIdx.x % lanes; i < problem.dims; i += lanes)
	{
		size_t at = row * problem.dims + i;
		dot += (VARIANT == TEXTURE_GALLERY ? tex1Dfetch<float>(problem.texture, (int) at)
		                                   : problem.gallery[at]) *
		       (VARIANT == CONSTANT_PROBE ? constant_probe[i] : problem.probe[i]);
	}
	for (unsigned distance = 1; distance < lanes; distance *= 2)
		dot += __shfl_xor_sync(0xFFFFFFFF, dot, distance);
	if (threadIdx.x % lanes == 0)
		problem.scores[row] = 2 - 2 * dot;
}

static cudaTextureObject_t
texture_of(const Problem *slab)
{
	cudaResourceDesc resource = {cudaResourceTypeLinear};
	cudaTextureDesc description = {};
	cudaTextureObject_t texture = 0;

	resource.res.linear.devPtr = slab->gallery;
	resource.res.linear.desc = cudaCreateChannelDesc<float>();
	resource.res.linear.sizeInBytes = slab->rows * slab->dims * sizeof(float);
	cudaCreateTextureObject(&texture, &resource, &description, NULL);
	return texture;
}

/* The best of a few runs, summed over the slabs. */
template <Variant VARIANT>
static bool
time_variant(Problem whole, unsigned threads, double last_score)
{
	size_t slab_rows = SLAB_FLOATS / whole.dims / 512 * 512;
	cudaEvent_t begun, ended;
	float total = 0, score = NAN;

	cudaEventCreate(&begun);
	cudaEventCreate(&ended);
	cudaMemset(whole.scores, 0xFF, whole.rows * sizeof(float));
	for (size_t first = 0; first < whole.rows; first += slab_rows)
	{
		Problem slab = {whole.gallery + first * whole.dims, whole.probe, whole.scores + first,
		                whole.rows - first < slab_rows ? whole.rows - first : slab_rows,
		                whole.dims};
		size_t blocks = (slab.rows * (VARIANT == WARP_A_ROW ? 32 : 1) + threads - 1) / threads;
		float best = INFINITY, milliseconds;

		slab.texture = texture_of(&slab);
		for (int repeat = 0; repeat < REPEATS; repeat++)
		{
			cudaEventRecord(begun);
			score_rows<VARIANT><<<blocks, threads>>>(slab);
			cudaEventRecord(ended);
			cudaEventSynchronize(ended);
			cudaEventElapsedTime(&milliseconds, begun, ended);
			best = fminf(best, milliseconds);
		}
		cudaDestroyTextureObject(slab.texture);
		total += best;
	}
	cudaEventDestroy(begun);
	cudaEventDestroy(ended);
	cudaMemcpy(&score, whole.scores + whole.rows - 1, sizeof score, cudaMemcpyDeviceToHost);
	printf("  textbook, %s, %u threads a block: %.3f ms\n", variant_names[VARIANT], threads, total);
	return cudaGetLastError() == cudaSuccess && fabs(score - last_score) < 1e-4;
}

bool
time_textbook_kernels(const float *gallery, size_t rows, unsigned dims, const float *probe)
{
	Problem problem = {NULL, NULL, NULL, rows, dims};
	double last_score = 2;
	bool right = true;

	for (unsigned i = 0; i < dims; i++)
		last_score -= 2.0 * gallery[(rows - 1) * dims + i] * probe[i];
	if (cudaMalloc(&problem.gallery, rows * dims * sizeof(float)) ||
	    cudaMalloc(&problem.probe, dims * sizeof(float)) ||
	    cudaMalloc(&problem.scores, rows * sizeof(float)))
		return false;
	cudaMemcpy(problem.gallery, gallery, rows * dims * sizeof(float), cudaMemcpyHostToDevice);
	cudaMemcpy(problem.probe, probe, dims * sizeof(float), cudaMemcpyHostToDevice);
	cudaMemcpyToSymbol(constant_probe, probe, dims * sizeof(float));

	for (unsigned threads = 32; threads <= 512; threads *= 2)
		right &= time_variant<PLAIN>(problem, threads, last_score);
	right &= time_variant<CONSTANT_PROBE>(problem, 256, last_score);
	right &= time_variant<TEXTURE_GALLERY>(problem, 256, last_score);
	right &= time_variant<WARP_A_ROW>(problem, 256, last_score);
	cudaFree(problem.gallery);
	cudaFree(problem.probe);
	cudaFree(problem.scores);
	return right;
}
