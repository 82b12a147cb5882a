/* Sample and scan for caches of 64-bit hashes. */
#include "engine/kernel.cuh"

#define LANE_HASHES (HASH_TILE_ROWS / WARP)

/* So many probes make the reading of a tile a small part of the work on it. */
#define BLOCK_PROBES 64

/* Twelve leave a thread 40 registers, which is what it needs. */
#if __CUDA_ARCH__ == 750 /* a Turing multiprocessor holds only 1,024 threads */
#define RESIDENT_BLOCKS 8
#else
#define RESIDENT_BLOCKS 12
#endif

/* A lane has pairs of neighbours, so that the warp's 16-byte loads are contiguous. */
DEVICE uint32_t
lane_row(int h)
{
	return h / 2 * 2 * WARP + lane() * 2 + h % 2;
}

DEVICE void
read_hashes(uint64_t hashes[LANE_HASHES], Tile tile)
{
	const uint8_t *plane = tile.span->plane[PLANE_HASH];
#pragma unroll
	for (int h = 0; h < LANE_HASHES; h += 2)
	{
		uint4 words = load_streaming(plane + (tile.first + lane_row(h)) * sizeof(uint64_t));
		hashes[h] = (uint64_t) words.y << 32 | words.x;
		hashes[h + 1] = (uint64_t) words.w << 32 | words.z;
	}
}

/* Bit h says whether the lane's hash h is chosen. */
DEVICE uint32_t
chosen_hashes(const Plan *plan, Tile tile)
{
	uint32_t chosen = 0;

#pragma unroll
	for (int h = 0; h < LANE_HASHES; h += 2)
	{
		uint32_t word =
			__ldcg(&plan->chosen_words[tile.number * LANE_HASHES + lane_row(h) / WORD_ROWS]);
		chosen |= (word >> lane_row(h) % WORD_ROWS & 3) << h;
	}
	return chosen;
}

/*
 * As a sample it takes the nearest row of each tile, and as a scan it lists those within the
 * threshold. Empty slots are left for the refining to drop.
 *
 * Grid    x: 64 probes; y: shares of the tiles, a tile a warp at a time
 * Block   128 threads
 * Shared  768 bytes: the probes and their thresholds
 * Shapes  hashes[256] against probes[64], eight hashes a lane
 */
template <bool SAMPLING, bool FILTERED>
__global__ static void
__launch_bounds__(SCAN_THREADS, RESIDENT_BLOCKS)
	scan_hashes(const __grid_constant__ Plan plan, Tiles tiles)
{
	__shared__ uint64_t probes[BLOCK_PROBES];
	__shared__ int thresholds[BLOCK_PROBES];
	uint32_t first = blockIdx.x * BLOCK_PROBES;
	uint32_t count = MIN(BLOCK_PROBES, plan.probe_count - first);

	tiles.live = FILTERED;
	await_earlier_kernel();
	tiles = SAMPLING ? tiles_to_sample(&plan, tiles) : tiles_to_scan(&plan, tiles);
	if (threadIdx.x < count)
	{
		probes[threadIdx.x] = plan.probes[first + threadIdx.x].hash;
		thresholds[threadIdx.x] = __float2int_rd(plan.states[first + threadIdx.x].threshold);
	}
	__syncthreads();

	FOR_EACH_TILE(index, tiles)
	{
		if (is_skipped(tiles, index))
			continue;

		Tile tile = find_tile(&plan, tiles, index);
		uint32_t first_slot = tile.span->first_slot + tile.first;
		uint32_t chosen = FILTERED ? chosen_hashes(&plan, tile) : ALL_LANES;
		uint64_t hashes[LANE_HASHES];

		read_hashes(hashes, tile);
		for (uint32_t p = 0; p < count; p++)
		{
			uint32_t best = UINT32_MAX, survivors = 0;
#pragma unroll
			for (int h = 0; h < LANE_HASHES; h++)
			{
				int distance = __popcll(hashes[h] ^ probes[p]);
				if (chosen >> h & 1)
					best = min(best, distance * HASH_TILE_ROWS + lane_row(h));
				survivors |= (distance <= thresholds[p]) << h;
			}
			for (int lanes = 1; SAMPLING && lanes < WARP; lanes *= 2)
				best = min(best, __shfl_xor_sync(ALL_LANES, best, lanes));
			if (SAMPLING && lane() == 0)
				list_of(&plan, first + p)[index].slot = first_slot + best % HASH_TILE_ROWS;
			for (survivors &= chosen; !SAMPLING && survivors; survivors &= survivors - 1)
				list_row(&plan, first + p, first_slot + lane_row(__ffs(survivors) - 1));
		}
	}
}

static dim3
hash_grid(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	return scan_grid(launcher, (plan->probe_count + BLOCK_PROBES - 1) / BLOCK_PROBES, tiles.count,
	                 RESIDENT_BLOCKS);
}

void
launch_hash_sample(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	launch(launcher, tiles.live ? scan_hashes<true, true> : scan_hashes<true, false>,
	       hash_grid(launcher, plan, tiles), SCAN_THREADS, plan, tiles);
}

void
launch_hash_scan(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	launch(launcher, tiles.live ? scan_hashes<false, true> : scan_hashes<false, false>,
	       hash_grid(launcher, plan, tiles), SCAN_THREADS, plan, tiles);
}
