/*
 * The scans whose limit is arithmetic. They multiply all 8 bits at once with many
 * probes, and test each product while it is still in a register.
 */
#include "engine/prune.cuh"

/* For a block's probes. Every card allows 48 KB without being asked for more. */
#define SHARED_BYTES (40 << 10)

/* A chunk of a tile takes 32 registers a lane, which limits the blocks. */
#define RESIDENT_BLOCKS(chunks) ((chunks) <= 2 ? 4 : 2)
#define WIDE_RESIDENT_BLOCKS 3

/* Groups of probes whose chains of matrix instructions hide each other's latency. */
#define TOGETHER 2

typedef struct BlockWork
{
	Tiles tiles;
	uint32_t groups; /* of probes, for each block */
} BlockWork;

/* After a trial both kinds of scan are launched, as only the card knows its outcome. */
DEVICE bool
is_scanned_in_stages(const Plan *plan)
{
	return plan->trial && chosen_depth(plan) != DEPTH_JOINED;
}

template <int OPERANDS, bool COSINE>
DEVICE void
meet_probes(const Plan *plan, Tile tile, const uint4 operands[OPERANDS][LANE_ROWS],
            const RowTerms rows[LANE_ROWS], const uint4 *codes, const ScanProbe probes[],
            uint32_t groups)
{
	float centred_norm = 0, loss = 0;

#pragma unroll
	for (int r = 0; r < LANE_ROWS; r++)
	{
		centred_norm = fmaxf(centred_norm, rows[r].centred_norm);
		loss = fmaxf(loss, rows[r].loss);
	}
	codes += lane();
	probes += lane_probe(0, 0);
#pragma unroll 1
	for (uint32_t g = 0; g < groups; g += TOGETHER)
	{
		LaneDots dots[TOGETHER];
		uint32_t survivors[TOGETHER];

#pragma unroll
		for (int t = 0; t < TOGETHER; t++)
			start_dots(dots[t], probes + (g + t) * PROBE_GROUP);
#pragma unroll
		for (int o = 0; o < OPERANDS; o++)
#pragma unroll
			for (int t = 0; t < TOGETHER; t++)
				multiply_chunk(dots[t], operands[o], codes[((g + t) * OPERANDS + o) * WARP]);
#pragma unroll
		for (int t = 0; t < TOGETHER; t++)
			survivors[t] = COSINE ? prune_by_chord(dots[t], rows, centred_norm, loss,
			                                       probes + (g + t) * PROBE_GROUP)
			                      : prune_by_key(dots[t], rows, probes + (g + t) * PROBE_GROUP);
#pragma unroll
		for (int t = 0; t < TOGETHER; t++)
			list_survivors(plan, tile, blockIdx.x * groups + g + t, survivors[t]);
	}
}

/*
 * A warp holds its tile in registers, and the probes pass by from shared memory.
 *
 * Grid    x: as many groups of probes as fit in shared memory; y: shares of the tiles
 * Block   128 threads
 * Shared  up to 40 KB: the codes of the block's probes, then their terms
 * Shapes  codes[32][up to 512] . probes[8 groups][up to 512] -> the slots within each threshold
 */
template <int CHUNKS, bool FILTERED>
__global__ static void
__launch_bounds__(SCAN_THREADS, RESIDENT_BLOCKS(CHUNKS))
	scan_held_rows(const __grid_constant__ Plan plan, BlockWork share)
{
	const int count = HALVES * CHUNKS;
	extern __shared__ uint4 codes[];
	uint32_t words = share.groups * count * WARP;
	uint32_t all_words = (plan.probe_count + PROBE_GROUP - 1) / PROBE_GROUP * count * WARP;
	ScanProbe *probes = (ScanProbe *) (codes + words);

	share.tiles.live = FILTERED;
	await_earlier_kernel();
	if (is_scanned_in_stages(&plan))
		return;
	share.tiles = tiles_to_scan(&plan, share.tiles);
	for (uint32_t word = threadIdx.x; word < words; word += SCAN_THREADS)
		codes[word] =
			((const uint4 *) plan.codes.bytes)[min(blockIdx.x * words + word, all_words - 1)];
	read_probes(probes, &plan, low_stage(&plan), share.groups);
	FOR_EACH_TILE(index, share.tiles)
	{
		if (is_skipped(share.tiles, index))
			continue;

		Tile tile = find_tile(&plan, share.tiles, index);
		LaneRows stored = read_rows(&plan, tile, PLANE_FULL_SCALE);
		LaneBytes bytes = tile_bytes(&plan, tile, PLANE_HIGH);
		uint4 operands[HALVES][CHUNKS][LANE_ROWS];
		RowTerms rows[LANE_ROWS];

		read_operands<FORMAT_JOINED, CHUNKS>(operands, &bytes, 0);
		terms_of(rows, &plan, &stored);
		if (plan.metric == METRIC_COSINE)
			meet_probes<count, true>(&plan, tile, operands[0], rows, codes, probes, share.groups);
		else
			meet_probes<count, false>(&plan, tile, operands[0], rows, codes, probes, share.groups);
	}
}

/*
 * Rows of more than 512 dimensions do not fit in the registers. So the warp holds the sums, and
 * rows and probes pass by a chunk at a time.
 *
 * Grid    x: four groups of probes; y: shares of the tiles, a tile a warp at a time
 * Block   128 threads
 * Shared  1,536 bytes: the probes' terms
 * Shapes  codes[32][2 half] . probes[32][2 half] -> the slots within each threshold
 */
__global__ static void
__launch_bounds__(SCAN_THREADS, WIDE_RESIDENT_BLOCKS)
	scan_wide_rows(const __grid_constant__ Plan plan, Tiles tiles)
{
	__shared__ ScanProbe probes[WIDEST_PRODUCT * PROBE_GROUP];

	await_earlier_kernel();
	if (is_scanned_in_stages(&plan))
		return;
	tiles = tiles_to_scan(&plan, tiles);
	read_probes(probes, &plan, low_stage(&plan), WIDEST_PRODUCT);
	FOR_EACH_TILE(index, tiles)
	{
		if (is_skipped(tiles, index))
			continue;

		Tile tile = find_tile(&plan, tiles, index);
		LaneRows stored = read_rows(&plan, tile, PLANE_FULL_SCALE);
		LaneDots dots[WIDEST_PRODUCT];
		RowTerms rows[LANE_ROWS];

#pragma unroll
		for (int g = 0; g < WIDEST_PRODUCT; g++)
			start_dots(dots[g], probes + lane_probe(g, 0));
		add_dots<FORMAT_JOINED, WIDEST_PRODUCT>(dots, tile_bytes(&plan, tile, PLANE_HIGH),
		                                        plan.codes.chunks, plan.codes, lane());
		terms_of(rows, &plan, &stored);
#pragma unroll
		for (int g = 0; g < WIDEST_PRODUCT; g++)
			list_survivors(&plan, tile, blockIdx.x * WIDEST_PRODUCT + g,
			               prune_by_key(dots[g], rows, probes + lane_probe(g, 0)));
	}
}

template <int CHUNKS>
static void
launch_held_rows(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	uint32_t group_bytes = PROBE_GROUP * (code_bytes_of(plan->codes) + sizeof(ScanProbe));
	uint32_t all_groups = (plan->probe_count + PROBE_GROUP - 1) / PROBE_GROUP;
	uint32_t resident = RESIDENT_BLOCKS(CHUNKS);
	uint32_t most = SHARED_BYTES / group_bytes / TOGETHER * TOGETHER;
	uint32_t blocks = (all_groups + most - 1) / most;
	BlockWork share = {tiles, (uint32_t) round_up((all_groups + blocks - 1) / blocks, TOGETHER)};

	launch(launcher, tiles.live ? scan_held_rows<CHUNKS, true> : scan_held_rows<CHUNKS, false>,
	       grid_over(launcher, plan, tiles, share.groups, resident), SCAN_THREADS, plan, share,
	       share.groups * group_bytes);
}

void
launch_scan_for_many(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	typedef void (*Launch)(const Launcher *, const Plan *, Tiles);
	static const Launch held[] = {launch_held_rows<1>, launch_held_rows<2>, launch_held_rows<3>,
	                              launch_held_rows<4>};
	uint32_t chunks = plan->codes.chunks;

	if (launch_scan_on_hopper(launcher, plan, tiles))
		return;
	if (chunks <= sizeof held / sizeof *held)
		held[chunks - 1](launcher, plan, tiles);
	else
		launch(launcher, scan_wide_rows,
		       grid_over(launcher, plan, tiles, WIDEST_PRODUCT, WIDE_RESIDENT_BLOCKS), SCAN_THREADS,
		       plan, tiles);
}
