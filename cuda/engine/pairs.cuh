/* Takes the pairs of a row and a probe that a scan has left through the later stages. */
#ifndef FACEVEC_CUDA_PAIRS_CUH
#define FACEVEC_CUDA_PAIRS_CUH

#include "engine/prune.cuh"

/* Chunks of each of a lane's four rows whose loads are in flight together. */
#define CHUNKS_AT_ONCE 2

/* Saved pairs that a lane looks at together. */
#define PAIRS_AT_ONCE 4

DEVICE uint32_t
lanes_before(uint32_t ballot)
{
	return __popc(ballot & ((1u << lane()) - 1));
}

DEVICE int32_t
add_nibbles(int32_t dot, uint4 row, int upper, uint4 probe)
{
	dot = __dp4a((int) unpack_word<FORMAT_NIBBLES>(row.x, 0, upper), (int) probe.x, dot);
	dot = __dp4a((int) unpack_word<FORMAT_NIBBLES>(row.y, 0, upper), (int) probe.y, dot);
	dot = __dp4a((int) unpack_word<FORMAT_NIBBLES>(row.z, 0, upper), (int) probe.z, dot);
	return __dp4a((int) unpack_word<FORMAT_NIBBLES>(row.w, 0, upper), (int) probe.w, dot);
}

/*
 * The product in one stage of each lane's own row and probe. The four lanes of a team read each
 * other's rows together, so that a load takes whole chunks.
 */
DEVICE int32_t
own_dot(CodeStage stage, const uint8_t *row, uint32_t step, uint32_t probe)
{
	uint32_t piece = threadIdx.x % ROW_TEAM;
	int32_t dots[ROW_TEAM] = {}, own = 0;

#pragma unroll 1
	for (uint32_t first = 0; first < stage.chunks; first += CHUNKS_AT_ONCE)
	{
		uint4 packed[CHUNKS_AT_ONCE][ROW_TEAM];

#pragma unroll
		for (int c = 0; c < CHUNKS_AT_ONCE; c++)
#pragma unroll
			for (int r = 0; r < ROW_TEAM; r++)
			{
				uintptr_t chunk =
					__shfl_sync(ALL_LANES, (uintptr_t) (row + (first + c) * step), r, ROW_TEAM);

				packed[c][r] = first + c < stage.chunks
				                   ? load_streaming((const uint8_t *) chunk + piece * sizeof(uint4))
				                   : uint4{};
			}
#pragma unroll
		for (int r = 0; r < ROW_TEAM; r++)
		{
			uint32_t partner = __shfl_sync(ALL_LANES, probe, r, ROW_TEAM);

#pragma unroll
			for (int c = 0; c < CHUNKS_AT_ONCE; c++)
#pragma unroll
				for (int upper = 0; upper < HALVES && first + c < stage.chunks; upper++)
					dots[r] =
						add_nibbles(dots[r], packed[c][r], upper,
					                code_piece(stage.codes, partner, upper, first + c, piece));
		}
	}
#pragma unroll
	for (int r = 0; r < ROW_TEAM; r++)
	{
		dots[r] += __shfl_xor_sync(ALL_LANES, dots[r], 1);
		dots[r] += __shfl_xor_sync(ALL_LANES, dots[r], 2);
		own = r == piece ? dots[r] : own;
	}
	return own;
}

/* Adds a stage to each lane's pair, and tells whether that may still be within its threshold. */
DEVICE bool
survives(const Plan *plan, CodeStage stage, PendingPair *pair)
{
	const Span *span = span_before(&plan->shard, pair->slot, false);
	uint32_t row = pair->slot - span->first_slot;
	const ProbeTerms *terms = terms_for(stage, pair->probe);
	float threshold = plan->states[pair->probe].threshold;
	LaneRows stored;

	read_row(&stored, 0, plan, span, stage.scales, row, true);

	pair->dot = stage.carry * pair->dot +
	            own_dot(stage, stored_byte(&plan->shard.layout, span, stage.plane, row, 0),
	                    step_in(plan, span, stage.plane), pair->probe);
	RowTerms row_side = row_terms(plan->metric, stored.scale[0], stored.norm[0]);

	return lower_key(terms, &row_side, (float) (pair->dot + terms->bias)) <= threshold;
}

/* Appends the pairs of the lanes that `keep`, and returns the new count. */
DEVICE uint32_t
append_pairs(PendingPair *pairs, uint32_t count, PendingPair pair, bool keep)
{
	uint32_t ballot = __ballot_sync(ALL_LANES, keep);

	if (keep)
		pairs[count + lanes_before(ballot)] = pair;
	return count + __popc(ballot);
}

/* These two move the pairs that they keep to the front, over ones that every lane has read. */
DEVICE uint32_t
keep_by_key(const Plan *plan, PendingPair *pairs, uint32_t count)
{
	uint32_t kept = 0;

	for (uint32_t first = lane(); first - lane() < count; first += PAIRS_AT_ONCE * WARP)
	{
		PendingPair own[PAIRS_AT_ONCE];

#pragma unroll
		for (int i = 0; i < PAIRS_AT_ONCE; i++)
			own[i] = pairs[min(first + i * WARP, count - 1)];
		__syncwarp();
#pragma unroll
		for (int i = 0; i < PAIRS_AT_ONCE; i++)
			kept = append_pairs(pairs, kept, own[i],
			                    first + i * WARP < count &&
			                        own[i].key <= plan->states[own[i].probe].threshold);
	}
	return kept;
}

DEVICE uint32_t
keep_by_stage(const Plan *plan, CodeStage stage, PendingPair *pairs, uint32_t count)
{
	uint32_t kept = 0;

	for (uint32_t at = lane(); at - lane() < count; at += WARP)
	{
		PendingPair pair = pairs[min(at, count - 1)];
		bool keep = survives(plan, stage, &pair) && at < count;

		__syncwarp();
		if (stage.plane != PLANE_LOW)
			kept = append_pairs(pairs, kept, pair, keep);
		else if (keep)
			list_row(plan, pair.probe, pair.slot);
	}
	return kept;
}

/* Lists those of a warp's pairs that no stage after `depth` rules out. */
DEVICE void
follow_up(const Plan *plan, uint32_t depth, PendingPair *pairs, uint32_t count,
          bool thresholds_fell)
{
	uint32_t layers = plan->layer_codes.chunks;

	__syncwarp();
	if (thresholds_fell)
		count = keep_by_key(plan, pairs, count);
	for (uint32_t next = depth == DEPTH_HIGH ? layers + 1 : depth; count > 0; next++)
	{
		__syncwarp();
		count = keep_by_stage(plan,
		                      next < layers    ? layer_stage(plan, next, next + 1)
		                      : next == layers ? high_stage(plan)
		                                       : low_stage(plan),
		                      pairs, count);
	}
	__syncwarp();
}

#endif
