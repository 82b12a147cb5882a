/* The scan for a few probes, whose limit is memory bandwidth. */
#include "engine/prune.cuh"

/* Leaves a thread 96 registers, enough to have eight 16-byte loads in flight. */
#define RESIDENT_BLOCKS 5

/*
 * A warp saves up the rows that the high plane leaves, in a ring, until they fill a tile. Up to 31
 * may be waiting when another 32 arrive.
 */
#define WAITING_ROWS (2 * VECTOR_TILE_ROWS)

typedef struct WaitingRows
{
	uint32_t slots[WAITING_ROWS];
	int2 dots[WAITING_ROWS][PROBE_GROUP / LANE_PROBES]; /* as each of a row's lanes had them */
} WaitingRows;

/* Adds the low plane to `count` waiting rows from `first` on, and lists those that remain. */
DEVICE void
finish_waiting(const Plan *plan, const WaitingRows *waiting, uint32_t first, uint32_t count,
               const ScanProbe coarse[LANE_PROBES], const ScanProbe full[LANE_PROBES])
{
	LaneRows stored;
	LaneBytes bytes = {};
	LaneDots dots[1];
	RowTerms rows[LANE_ROWS];

	__syncwarp();
#pragma unroll
	for (int r = 0; r < LANE_ROWS; r++)
	{
		uint32_t entry = (first + min(lane_row(r), count - 1)) % WAITING_ROWS;
		uint32_t slot = waiting->slots[entry];
		const Span *span = span_before(&plan->shard, slot, false);
		int2 high = waiting->dots[entry][threadIdx.x % 4];

		read_row(&stored, r, plan, span, FORMAT_JOINED, slot - span->first_slot, true);
		bytes.row[r] = lane_bytes(plan, span, PLANE_LOW, slot - span->first_slot);
#pragma unroll
		for (int p = 0; p < LANE_PROBES; p++)
			dots[0][r][p] =
				16 * ((p ? high.y : high.x) - coarse[p].terms.bias) + full[p].terms.bias;
	}
	add_dots<FORMAT_NIBBLES, 1>(dots, plan, bytes);
	terms_of(rows, plan, &stored);
	FOR_EACH_BIT(bit, prune_by_key(dots[0], rows, full))
		if (lane_row(bit % LANE_ROWS) < count)
			list_row(plan, lane_probe(blockIdx.x, bit / LANE_ROWS),
			         waiting->slots[(first + lane_row(bit % LANE_ROWS)) % WAITING_ROWS]);
	__syncwarp();
}

/*
 * Streams the high plane, and reads the low one only for the rows that it leaves.
 *
 * Grid    x: one group of probes; y: as many blocks as are resident, a tile a warp at a time
 * Block   128 threads
 * Shared  9,984 bytes: the probes' terms at both levels, and a ring of waiting rows for each warp
 * Shapes  nibbles[32][2 half] . probes[8][2 half] -> the slots within each threshold
 */
template <bool FILTERED>
__global__ static void
__launch_bounds__(SCAN_THREADS, RESIDENT_BLOCKS)
	scan_progressively(const __grid_constant__ Plan plan, Tiles tiles)
{
	__shared__ ScanProbe all_coarse[PROBE_GROUP], all_full[PROBE_GROUP];
	__shared__ WaitingRows all_waiting[SCAN_WARPS];
	WaitingRows *waiting = &all_waiting[threadIdx.x / WARP];
	const ScanProbe *coarse = all_coarse + lane_probe(0, 0), *full = all_full + lane_probe(0, 0);
	uint32_t arrived = 0, finished = 0;

	tiles.live = FILTERED;
	await_earlier_kernel();
	tiles = tiles_to_scan(&plan, tiles);
	read_probes(all_coarse, &plan, FORMAT_NIBBLES, 1);
	read_probes(all_full, &plan, FORMAT_JOINED, 1);
	FOR_EACH_TILE(index, tiles)
	{
		if (is_skipped(tiles, index))
			continue;

		Tile tile = find_tile(&plan, tiles, index);
		LaneRows stored = read_rows(&plan, tile, FORMAT_NIBBLES);
		LaneDots dots[1];
		RowTerms rows[LANE_ROWS];

		start_dots(dots[0], coarse);
		add_dots<FORMAT_NIBBLES, 1>(dots, &plan, tile_bytes(&plan, tile, PLANE_HIGH));
		terms_of(rows, &plan, &stored);
		uint32_t survivors = prune_by_key(dots[0], rows, coarse);

		/* A row waits if any probe wants it. Its four lanes agree, and the first one votes. */
		survivors |= survivors >> LANE_ROWS;
		survivors |= __shfl_xor_sync(ALL_LANES, survivors, 1);
		survivors |= __shfl_xor_sync(ALL_LANES, survivors, 2);
#pragma unroll
		for (int r = 0; r < LANE_ROWS; r++)
		{
			uint32_t ballot = __ballot_sync(ALL_LANES, survivors >> r & 1) & 0x11111111;
			uint32_t entry =
				(arrived + __popc(ballot & ((1u << 4 * lane_row(0)) - 1))) % WAITING_ROWS;
			if (survivors >> r & 1)
			{
				if (threadIdx.x % 4 == 0)
					waiting->slots[entry] = tile.span->first_slot + tile.first + lane_row(r);
				waiting->dots[entry][threadIdx.x % 4] = make_int2(dots[0][r][0], dots[0][r][1]);
			}
			arrived += __popc(ballot);
		}
		if (arrived - finished >= VECTOR_TILE_ROWS)
		{
			finish_waiting(&plan, waiting, finished, VECTOR_TILE_ROWS, coarse, full);
			finished += VECTOR_TILE_ROWS;
		}
	}
	if (arrived > finished)
		finish_waiting(&plan, waiting, finished, arrived - finished, coarse, full);
}

void
launch_scan_for_few(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	launch(launcher, tiles.live ? scan_progressively<true> : scan_progressively<false>,
	       grid_over(launcher, plan, tiles, 1, RESIDENT_BLOCKS), SCAN_THREADS, plan, tiles);
}
