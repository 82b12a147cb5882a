/* Picks the most promising row of each tile, by its high plane. */
#include "engine/prune.cuh"

/* As many as a multiprocessor has threads for, so that a sample needs no second round. */
#define RESIDENT_BLOCKS 16

/*
 * Grid    x: a group of probes; y: shares of the tiles, a tile a warp at a time
 * Block   128 threads
 * Shared  384 bytes: the group's terms
 * Shapes  codes[32][width] . probes[8][width] -> one slot for each tile and probe
 */
__global__ static void
__launch_bounds__(SCAN_THREADS) sample_vectors(const __grid_constant__ Plan plan, Tiles tiles)
{
	const uint32_t row_bits = VECTOR_TILE_ROWS - 1;
	__shared__ ScanProbe probes[PROBE_GROUP];

	await_earlier_kernel();
	tiles = tiles_to_sample(&plan, tiles);
	read_probes(probes, &plan, high_stage(&plan), 1);
	FOR_EACH_TILE(index, tiles)
	{
		Tile tile = find_tile(&plan, tiles, index);
		LaneRows stored = read_rows(&plan, tile, PLANE_HIGH_SCALE);
		RowTerms rows[LANE_ROWS];
		LaneDots dots[1];

		start_dots(dots[0], probes + lane_probe(0, 0));
		add_dots<FORMAT_NIBBLES, 1>(dots, tile_bytes(&plan, tile, PLANE_HIGH), plan.codes.chunks,
		                            plan.codes, lane());
		terms_of(rows, &plan, &stored);
#pragma unroll
		for (int p = 0; p < LANE_PROBES; p++)
		{
			const ProbeTerms *terms = &probes[lane_probe(0, p)].terms;
			uint32_t probe = lane_probe(blockIdx.x, p), best = UINT32_MAX;
#pragma unroll
			for (int r = 0; r < LANE_ROWS; r++)
			{
				/*
				 * The row's number replaces the lowest bits of its estimated key. Only chosen rows
				 * take part, so the winner is one even if every key is NaN.
				 */
				uint32_t key = ordered_key(estimated_key(terms, &rows[r], (float) dots[0][r][p]));
				if (is_chosen(tile, r))
					best = min(best, (key & ~row_bits) | lane_row(r));
			}
			for (int distance = 4; distance < WARP; distance *= 2)
				best = min(best, __shfl_xor_sync(ALL_LANES, best, distance));
			if (lane_row(0) == 0 && probe < plan.probe_count)
				list_of(&plan, probe)[index].slot =
					tile.span->first_slot + tile.first + (best & row_bits);
		}
	}
}

void
launch_vector_sample(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	launch(launcher, sample_vectors, grid_over(launcher, plan, tiles, 1, RESIDENT_BLOCKS),
	       SCAN_THREADS, plan, tiles);
}
