#include "engine/cpu/depth.h"

#include <stdatomic.h>

#include "engine/backend/odds.h"
#include "engine/cpu/deferred.h"

/* A trial takes about as long as scanning a thousand rows. */
#define TRIAL_ROWS 128
#define TRIAL_PROBES 4
#define FEWEST_TRIAL_ROWS 32

/* The next trial comes after as many chosen rows again, within these limits. */
#define SHORTEST_GAP 4096
#define LONGEST_GAP (256 << 10)

/* A block in which the first stage leaves one row in this many brings it forward. */
#define CROWDED_SHARE 2

/* What a chunk of a survivor costs, in chunks of a scan; for one probe and for more. */
#define SCATTERED_COST 8
#define SCATTERED_COST_FOR_MANY 16

/* Threads may race for these, which at worst repeats a trial. */
static atomic_uint chosen_depth;
static atomic_size_t rows_seen, next_trial;

void
depth_begin(void)
{
	chosen_depth = 0;
	rows_seen = next_trial = 0;
}

/* Sets shares[l] to that of the rows which layer l leaves. */
static void
run_trial(ScanBlock block, uint32_t chosen, double shares[MAX_LAYERS])
{
	const ProbeSet *set = block.search->probes;
	uint32_t probes = MIN(set->count, TRIAL_PROBES), count = MIN(chosen, TRIAL_ROWS);

	block.depth = 0;
	for (uint32_t p = 0; p < probes; p++)
	{
		uint16_t rows[LIST_ROOM(TRIAL_ROWS)];
		Survivors survivors = {0, rows};
		size_t left[MAX_LAYERS] = {0};

		for (uint32_t row = 0; survivors.count < count; row++)
			if (!block.chosen || block.chosen[row])
				rows[survivors.count++] = row;
		thin_by_layers(&block, p * set->count / probes, &survivors, NULL, left);
		for (uint32_t layer = 0; layer < set->layers; layer++)
			shares[layer] += (double) left[layer] / count / probes;
	}
}

/* Deferred rows meet the threshold that the end of the scan has. */
static void
foresee_end(const ScanBlock *block, double shares[MAX_LAYERS])
{
	const Shard *shard = &block->search->shard;
	double tile = block->span->first_tile + (double) block->first / shard->layout.tile_rows;

	for (uint32_t layer = 0; layer < MAX_LAYERS; layer++)
		shares[layer] = foreseen_share((float) shares[layer], (float) ((tile + 1) / shard->tiles));
}

/* What all layers leave must have its high plane read too, which without layers it already has. */
static uint32_t
cheapest_depth(const ScanBlock *block, const double shares[MAX_LAYERS])
{
	const ProbeSet *set = block->search->probes;
	double scattered = set->count > 1 ? SCATTERED_COST_FOR_MANY : SCATTERED_COST;
	double high_chunks = (double) block->layout->half / CHUNK_BYTES;
	double least = high_chunks, following = 0;
	uint32_t best = 0;

	for (uint32_t depth = set->layers; depth > 0; depth--)
	{
		following += shares[depth - 1] * scattered * (depth == set->layers ? high_chunks / 2 : 1);
		if (depth + following < least)
		{
			least = depth + following;
			best = depth;
		}
	}
	return best;
}

uint32_t
depth_for(const ScanBlock *block, uint32_t chosen)
{
	if (block->search->probes->layers == 0)
		return 0;

	size_t seen = atomic_fetch_add(&rows_seen, chosen);

	if (seen >= next_trial && chosen >= FEWEST_TRIAL_ROWS)
	{
		double shares[MAX_LAYERS] = {0};

		next_trial = seen + MIN(seen + SHORTEST_GAP, LONGEST_GAP);
		run_trial(*block, chosen, shares);
		if (is_deferring(block->search))
			foresee_end(block, shares);
		chosen_depth = cheapest_depth(block, shares);
	}
	return chosen_depth;
}

void
depth_note(const ScanBlock *block, uint32_t chosen, size_t survived)
{
	if (block->depth > 0 &&
	    survived * CROWDED_SHARE > (size_t) chosen * block->search->probes->count)
		next_trial = 0;
}
