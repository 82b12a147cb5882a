/* Picks the most promising row of each tile, by its first plane. */
#include "engine/prune.cuh"

#define RESIDENT_BLOCKS 16

template <CodeFormat FORMAT>
__global__ static void
__launch_bounds__(SCAN_THREADS) sample_vectors(const __grid_constant__ Plan plan, Tiles tiles)
{

	const uint32_t row_bits = VECTOR_TILE_ROWS - 1;
	__shared__ ScanProbe probes[PROBE_GROUP];

	await_earlier_kernel();
	read_probes(probes, &plan, FORMAT, 1);
	FOR_EACH_TILE(index, tiles)
	{
		Tile tile = find_tile(&plan, tiles, index);
		LaneRows stored = read_rows(&plan, tile, FORMAT);
		RowTerms rows[LANE_ROWS];
		LaneDots dots[1];

		start_dots(dots[0], probes + lane_probe(0, 0));
		add_dots<FORMAT, 1>(dots, &plan, tile_bytes(&plan, tile, codes_plane(FORMAT)));
		terms_of(rows, &plan, &stored);
#pragma unroll
		for (int p = 0; p < LANE_PROBES; p++)
		{
			const ProbeTerms *terms = &probes[lane_probe(0, p)].terms;
			uint32_t probe = lane_probe(blockIdx.x, p);
			float best = INFINITY;
#pragma unroll
			for (int r = 0; r < LANE_ROWS; r++)
			{
				/* The row's number rides in the lowest bits of its estimated key. */
				float chord = estimated_chord(terms, &rows[r], (float) dots[0][r][p]);
				uint32_t key = __float_as_uint(key_of_chord(terms, &rows[r], chord, terms->shift));
				best = fminf(best, __uint_as_float((key & ~row_bits) | lane_row(r)));
			}
			for (int distance = 4; distance < WARP; distance *= 2)
				best = fminf(best, __shfl_xor_sync(ALL_LANES, best, distance));
			if (lane_row(0) == 0 && probe < plan.probe_count)
				list_of(&plan, probe)[index].slot =
					tile.span->first_slot + tile.first + (__float_as_uint(best) & row_bits);
		}
	}
}

void
launch_vector_sample(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	launch(launcher, plan->sketched ? sample_vectors<FORMAT_BYTES> : sample_vectors<FORMAT_NIBBLES>,
	       grid_over(launcher, plan, tiles, 1, RESIDENT_BLOCKS), SCAN_THREADS, plan, tiles);
}
