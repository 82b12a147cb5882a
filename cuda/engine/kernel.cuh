/* What the search kernels share. */
#ifndef FACEVEC_CUDA_KERNEL_CUH
#define FACEVEC_CUDA_KERNEL_CUH

#include "engine/plan.h"

#define DEVICE static __device__ __forceinline__

/* Warps work alone, so a block is small: more sizes of it then fit the registers. */
#define SCAN_THREADS 128
#define SCAN_WARPS (SCAN_THREADS / WARP)

DEVICE uint32_t
lane(void)
{
	return threadIdx.x % WARP;
}

/* Errors are left for cudaGetLastError(). */
template <typename Argument>
static void
launch(const Launcher *launcher, void (*kernel)(Plan, Argument), dim3 grid, unsigned threads,
       const Plan *plan, Argument argument, size_t shared_bytes = 0)
{
	cudaLaunchAttribute overlap = {};
	cudaLaunchConfig_t config = {grid,     dim3(threads),     shared_bytes, launcher->stream,
	                             &overlap, launcher->overlaps};

	overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
	overlap.val.programmaticStreamSerializationAllowed = 1;
	cudaLaunchKernelEx(&config, kernel, *plan, argument);
}

/*
 * Every kernel of a search calls this before it reads what an earlier one wrote. It waits until the
 * one before has finished, and then lets the next be set up, which would cost microseconds later.
 */
DEVICE void
await_earlier_kernel(void)
{
#if __CUDA_ARCH__ >= 900
	cudaGridDependencySynchronize();
	cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/*
 * True in the one of so many blocks that arrives last, which then sees what all of them wrote.
 *
 * Each thread's fence orders its own writes before the barrier, and so before thread 0 counts the
 * block as arrived: a release. The additions to the counter are atomic, so they form one chain, and
 * the block that reads the last number has observed every earlier one. Its barrier and second fence
 * order the reads of all its threads after that: an acquire. They read with __ldcg(), as the L1
 * cache may hold a line from before another block wrote to it.
 *
 * No block waits for another, so they need not be resident together.
 */
DEVICE bool
arrives_last(uint32_t *arrived, uint32_t blocks)
{
	__threadfence();
	__syncthreads();
	if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(arrived, 1) == blocks - 1))
		return false;
	__threadfence();
	return true;
}

/*
 * A grid of resident blocks with one tile a warp at a time. Blocks that differ in x take other
 * probes and the same tiles at the same time, so that most of them read from the L2 cache.
 */
static inline dim3
scan_grid(const Launcher *launcher, uint32_t probe_blocks, uint32_t tiles, uint32_t resident)
{
	uint32_t rows = MAX(launcher->multiprocessors * resident / probe_blocks, 1);
	return dim3(probe_blocks, MIN(rows, (tiles + SCAN_WARPS - 1) / SCAN_WARPS));
}

#define FOR_EACH_TILE(index, tiles)                                                                \
	for (uint32_t index = blockIdx.y * SCAN_WARPS + threadIdx.x / WARP; index < (tiles).count;     \
	     index += gridDim.y * SCAN_WARPS)

typedef struct Tile
{
	const Span *span;
	uint32_t first;  /* row, in the span */
	uint32_t number; /* in the shard */
	uint32_t chosen; /* a bit for each of its first 32 rows */
} Tile;

DEVICE bool
is_filtered(const Plan *plan)
{
	return plan->filter.step_count > 0;
}

/*
 * A scan takes every stride-th of the live tiles. The usual scans are compiled with and without a
 * filter and set `live` to that constant, as the filter's instructions cost up to 15 %.
 */
DEVICE Tiles
tiles_to_scan(const Plan *plan, Tiles tiles)
{
	if (tiles.live)
		tiles.count = (__ldcg(&plan->chosen_counts->tiles) + tiles.stride - 1) / tiles.stride;
	if (plan->takes_any && plan->states->is_cut)
		tiles.count = 0;
	return tiles;
}

/* A sample keeps its size, as far as there are live tiles, and is spread over those. */
DEVICE uint32_t
sample_size(const Plan *plan, uint32_t planned)
{
	return is_filtered(plan) ? min(planned, __ldcg(&plan->chosen_counts->tiles)) : planned;
}

DEVICE Tiles
tiles_to_sample(const Plan *plan, Tiles tiles)
{
	if (tiles.live)
		tiles.stride = max(__ldcg(&plan->chosen_counts->tiles) / tiles.count, 1u);
	tiles.count = sample_size(plan, tiles.count);
	return tiles;
}

DEVICE uint32_t
in_order(Tiles tiles, uint32_t index)
{
	return tiles.backwards ? tiles.count - 1 - index : index;
}

DEVICE bool
is_skipped(Tiles tiles, uint32_t index)
{
	return tiles.skip && in_order(tiles, index) % tiles.skip == 0;
}

DEVICE Tile
find_tile(const Plan *plan, Tiles tiles, uint32_t index)
{
	uint32_t number = in_order(tiles, index) * tiles.stride, chosen = ALL_LANES;

	if (tiles.live)
	{
		uint2 live = __ldcg((const uint2 *) &plan->live_tiles[number]);
		number = live.x;
		chosen = live.y;
	}

	const Span *span = span_of_tile(&plan->shard, number);
	return Tile{span, (number - span->first_tile) * plan->shard.layout.tile_rows, number, chosen};
}

/*
 * On the card, a tile of wide rows is stored chunk by chunk: its 32 first chunks, then its 32
 * second ones. A warp's loads are then contiguous, and no line is fetched twice.
 */
DEVICE uint32_t
chunk_step(uint32_t width)
{
	return width % CHUNK_BYTES ? CHUNK_BYTES : VECTOR_TILE_ROWS * CHUNK_BYTES;
}

DEVICE uint8_t *
stored_byte(const CodeLayout *layout, const Span *span, Plane plane, uint32_t row, uint32_t at)
{
	uint32_t width = layout->width[plane], in_tile = row % VECTOR_TILE_ROWS;
	return plane_row(layout, span, plane, row - in_tile) +
	       (in_tile * (width % CHUNK_BYTES ? width : CHUNK_BYTES) +
	        at / CHUNK_BYTES * chunk_step(width) + at % CHUNK_BYTES);
}

/* For data that is read once: it would only push the probes out of the L1 cache. */
DEVICE uint4
load_streaming(const uint8_t *address)
{
#if __CUDA_ARCH__ >= 800
	uint4 words;
	asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
	             : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
	             : "l"(address));
	return words;
#else
	return __ldg((const uint4 *) address);
#endif
}

DEVICE Refined *
list_of(const Plan *plan, uint32_t probe)
{
	return plan->lists + (size_t) probe * plan->capacity;
}

DEVICE void
list_row(const Plan *plan, uint32_t probe, uint32_t slot)
{
	uint32_t at = atomicAdd(&plan->states[probe].count, 1);
	if (at < plan->capacity)
		list_of(plan, probe)[at].slot = slot;
}

#endif
