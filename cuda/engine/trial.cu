/* Finds out how deep a scan should read every row. Any depth gives a right answer. */
#include "engine/pairs.cuh"

extern "C"
{
#include "engine/backend/odds.h"
}

/* In chunks of a scan: a pair's scale, which has a sector to itself; and saving the pair. */
#define SCALE_COST 1.0f
#define SAVING_COST 1.0f

/* The pairs that a depth leaves for each row, by the time that they are followed up. */
DEVICE float
pairs_a_row(const Plan *plan, uint32_t depth)
{
	float falling = (float) __ldcg(&plan->trial->falling[depth]) / TRIAL_PAIRS;
	float fixed = (float) __ldcg(&plan->trial->fixed[depth]) / TRIAL_PAIRS;

	return (fixed + foreseen_share(falling, plan->trial_progress)) * (float) plan->probe_count;
}

/* Costs are the chunks that are read for each row. */
DEVICE uint32_t
cheapest_depth(const Plan *plan)
{
	uint32_t layers = plan->layer_codes.chunks, best = DEPTH_HIGH;
	float chunks = (float) plan->codes.chunks, high = pairs_a_row(plan, DEPTH_HIGH);
	float least = chunks + high * (SAVING_COST + chunks + SCALE_COST), following = 0;

	if (plan->probe_count > 1 && 2 * chunks < least)
	{
		least = 2 * chunks;
		best = DEPTH_JOINED;
	}
	for (uint32_t depth = layers; depth > 0; depth--)
	{
		float pairs = pairs_a_row(plan, depth);

		following += depth < layers ? pairs * (1 + SCALE_COST)
		                            : (pairs + fminf(pairs, high)) * (chunks + SCALE_COST);
		if ((float) depth + pairs * SAVING_COST + following < least)
		{
			least = (float) depth + pairs * SAVING_COST + following;
			best = depth;
		}
	}
	return best;
}

/*
 * Counts how many of some pairs each depth leaves. The last block chooses the depth.
 *
 * Grid    x: a depth; y: shares of the pairs
 * Block   128 threads, with a pair each
 * Shared  none
 * Shapes  codes[512][depth] . a probe for each -> the trial's counts -> its depth
 */
__global__ static void
__launch_bounds__(SCAN_THREADS) try_depths(const __grid_constant__ Plan plan, Tiles tiles)
{
	uint32_t depth = blockIdx.x, number = blockIdx.y * SCAN_THREADS + threadIdx.x;

	await_earlier_kernel();
	tiles = tiles_to_scan(&plan, tiles);
	if (tiles.count == 0)
		return;

	Tile tile = find_tile(&plan, tiles, (uint64_t) number * tiles.count / TRIAL_PAIRS);
	PendingPair pair = {tile.span->first_slot + row_to_read(tile, lane()),
	                    number % plan.probe_count};
	bool is_falling = plan.states[pair.probe].threshold < plan.probes[pair.probe].limit;

	if (survives(&plan, first_stage(&plan, depth), &pair))
		atomicAdd(&(is_falling ? plan.trial->falling : plan.trial->fixed)[depth], 1);
	if (arrives_last(&plan.trial->arrived, gridDim.x * gridDim.y) && threadIdx.x == 0)
		plan.trial->depth = cheapest_depth(&plan);
}

void
launch_trial(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	launch(launcher, try_depths, dim3(1 + plan->layer_codes.chunks, TRIAL_PAIRS / SCAN_THREADS),
	       SCAN_THREADS, plan, tiles);
}
