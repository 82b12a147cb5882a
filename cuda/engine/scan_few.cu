/* The scan for a few probes, whose limit is memory bandwidth. */
#include "engine/pairs.cuh"

/* Leaves a thread the registers for its sums and for eight 16-byte loads in flight. */
#define RESIDENT_BLOCKS(probes) ((probes) == 1 ? 5 : 4)

/* What a warp has saved for later. */
typedef struct SavedPairs
{
	PendingPair *items;
	uint32_t count;
} SavedPairs;

/*
 * A pair that is likely to be within the threshold is listed at once, so that it lowers the
 * threshold. Any other that may be is saved.
 */
DEVICE void
sort_pair(const Plan *plan, PendingPair pair, const ScanProbe *probe, const RowTerms *row,
          SavedPairs *saved)
{
	float dot = (float) (pair.dot + probe->terms.bias);

	pair.key = lower_key(&probe->terms, row, dot);

	bool may_be_within = pair.key <= probe->threshold;

	if (!__any_sync(ALL_LANES, may_be_within))
		return;

	bool is_likely = may_be_within && estimated_key(&probe->terms, row, dot) <= probe->threshold;

	if (is_likely)
		list_row(plan, pair.probe, pair.slot);
	saved->count = append_pairs(saved->items, saved->count, pair, may_be_within && !is_likely);
}

/* With the probe in every column, the lanes of a team get the same four dots, and test one each. */
DEVICE void
scan_tile_for_one(const Plan *plan, CodeStage stage, Tile tile, const ScanProbe *probe,
                  SavedPairs *saved)
{
	uint32_t own = threadIdx.x % ROW_TEAM, row = tile.first + lane_row(own);
	LaneRows stored;
	LaneDots dots[1] = {};

	read_row(&stored, 0, plan, tile.span, stage.scales, row, is_chosen(tile, own));
	add_dots<FORMAT_NIBBLES, 1>(dots, tile_bytes(plan, tile, stage.plane), stage.chunks,
	                            stage.codes, own);

	RowTerms terms = row_terms(plan->metric, stored.scale[0], stored.norm[0]);
	int32_t dot = own < 2 ? (own == 0 ? dots[0][0][0] : dots[0][1][0])
	                      : (own == 2 ? dots[0][2][0] : dots[0][3][0]);

	sort_pair(plan, PendingPair{tile.span->first_slot + row, 0, dot}, probe, &terms, saved);
}

template <int GROUPS>
DEVICE void
scan_tile(const Plan *plan, CodeStage stage, Tile tile, const ScanProbe probes[], SavedPairs *saved)
{
	LaneRows stored = read_rows(plan, tile, stage.scales);
	LaneDots dots[GROUPS] = {};
	RowTerms rows[LANE_ROWS];

	add_dots<FORMAT_NIBBLES, GROUPS>(dots, tile_bytes(plan, tile, stage.plane), stage.chunks,
	                                 stage.codes, lane());
	terms_of(rows, plan, &stored);
#pragma unroll
	for (int column = 0; column < GROUPS * LANE_PROBES; column++)
	{
		uint32_t g = column / LANE_PROBES, p = column % LANE_PROBES;
		ScanProbe probe = probes[lane_probe(g, p)];

#pragma unroll
		for (int r = 0; r < LANE_ROWS; r++)
			sort_pair(plan,
			          PendingPair{tile.span->first_slot + tile.first + lane_row(r),
			                      lane_probe(g, p), dots[g][r][p]},
			          &probe, &rows[r], saved);
	}
}

/*
 * Streams the first layers or the high plane, and reads on only for the pairs that those leave.
 *
 * Grid    y: as many blocks as are resident, a tile a warp at a time; the same for a whole search
 * Block   128 threads
 * Shared  up to 768 bytes: the probes' terms
 * Shapes  nibbles[32][depth] . probes[PROBES][depth] -> the slots within each threshold
 */
template <int PROBES, bool FILTERED>
__global__ static void
__launch_bounds__(SCAN_THREADS, RESIDENT_BLOCKS(PROBES))
	scan_in_stages(const __grid_constant__ Plan plan, StagedScan scan)
{
	const int groups = (PROBES + PROBE_GROUP - 1) / PROBE_GROUP;
	__shared__ ScanProbe probes[groups * PROBE_GROUP];

	scan.tiles.live = FILTERED;
	await_earlier_kernel();

	Tiles tiles = tiles_to_scan(&plan, scan.tiles);
	uint32_t depth = chosen_depth(&plan);

	if (depth == DEPTH_JOINED)
		return;

	uint32_t warp = blockIdx.y * SCAN_WARPS + threadIdx.x / WARP, index = warp;
	uint32_t most = plan.pair_capacity - VECTOR_TILE_ROWS * plan.probe_count;
	SavedPairs saved = {plan.pairs + (size_t) warp * plan.pair_capacity,
	                    scan.resumes ? plan.pair_counts[warp] : 0};

	read_probes(probes, &plan, first_stage(&plan, depth), groups);
	do
	{
		CodeStage stage = first_stage(&plan, depth);

		/* Until the next tile's pairs might find no room. */
		for (; index < tiles.count && saved.count <= most; index += gridDim.y * SCAN_WARPS)
			if (!is_skipped(tiles, index))
				(PROBES == 1 ? scan_tile_for_one
				             : scan_tile<groups>) (&plan, stage, find_tile(&plan, tiles, index),
				                                   probes, &saved);
		if (index < tiles.count || scan.finishes)
		{
			follow_up(&plan, depth, saved.items, saved.count, scan.resumes);
			saved.count = 0;
		}
	} while (index < tiles.count);
	if (lane() == 0)
		plan.pair_counts[warp] = saved.count;
}

uint32_t
staged_scan_warps(const Launcher *launcher, const Plan *plan)
{
	return scan_grid(launcher, 1, plan->shard.tiles, RESIDENT_BLOCKS(plan->probe_count)).y *
	       SCAN_WARPS;
}

template <int PROBES>
static void
launch_for(const Launcher *launcher, const Plan *plan, StagedScan scan)
{
	launch(launcher, scan.tiles.live ? scan_in_stages<PROBES, true> : scan_in_stages<PROBES, false>,
	       dim3(1, staged_scan_warps(launcher, plan) / SCAN_WARPS), SCAN_THREADS, plan, scan);
}

void
launch_staged_scan(const Launcher *launcher, const Plan *plan, StagedScan scan)
{
	(plan->probe_count == 1             ? launch_for<1>
	 : plan->probe_count <= PROBE_GROUP ? launch_for<PROBE_GROUP>
	                                    : launch_for<MOST_STAGED_PROBES>) (launcher, plan, scan);
}
