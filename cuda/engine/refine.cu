/* Bounds the listed rows, and narrows each probe's threshold and list. */
#include <cub/block/block_scan.cuh>

#include "engine/kernel.cuh"

/* One block selects alone, so it is large. */
#define THREADS 512

/* A team of lanes reads 128 bytes of a plane at once, which is all of it at 256 dimensions. */
#define ROW_LANES 8

/* A key is found by its leading 24 bits and rounded up, which adds 0.003 % and saves a round. */
#define DIGIT_BITS 8
#define DIGITS 3
#define BINS (1 << DIGIT_BITS)

typedef cub::BlockScan<uint32_t, THREADS, cub::BLOCK_SCAN_WARP_SCANS> BlockScan;

/* The squared distance over four dimensions, which are four bytes of each plane. */
DEVICE float
word_square(uint32_t high, uint32_t low, uint32_t fine, bool upper, float scale, float4 probe)
{
	const float values[] = {probe.x, probe.y, probe.z, probe.w};
	float square = 0;
#pragma unroll
	for (int i = 0; i < 4; i++)
	{
		float gap = values[i] - scale * code_value(high >> 8 * i & 0xFF, low >> 8 * i & 0xFF, upper,
		                                           (int8_t) (fine >> 8 * i));
		square += gap * gap;
	}
	return square;
}

DEVICE float
piece_square(uint4 high, uint4 low, uint4 fine, bool upper, float scale, const float *values)
{
	const float4 *fours = (const float4 *) values;
	return (word_square(high.x, low.x, fine.x, upper, scale, __ldg(fours)) +
	        word_square(high.y, low.y, fine.y, upper, scale, __ldg(fours + 1))) +
	       (word_square(high.z, low.z, fine.z, upper, scale, __ldg(fours + 2)) +
	        word_square(high.w, low.w, fine.w, upper, scale, __ldg(fours + 3)));
}

/* ROW_LANES lanes do this together. */
DEVICE Refined
refine(const Plan *plan, uint32_t probe, uint32_t slot)
{
	const CodeLayout *layout = &plan->shard.layout;
	const Span *span = span_before(&plan->shard, slot, false);
	uint32_t row = slot - span->first_slot, half = layout->half;

	if (layout->shape.element == ELEMENT_HASH)
		return refined_hash(
			span, row,
			__popcll(((const uint64_t *) span->plane[PLANE_HASH])[row] ^ plan->probes[probe].hash));

	const float *values = plan->values + (size_t) probe * 2 * half;

	bool has_fine = layout->width[PLANE_FINE] > 0;
	float scale = from_bfloat16(((const RowScale *) span->plane[finest_scales(layout)])[row].scale);
	float square = 0;

	for (uint32_t at = threadIdx.x % ROW_LANES * sizeof(uint4); at < half;
	     at += ROW_LANES * sizeof(uint4))
	{
		uint4 high = load_streaming(stored_byte(layout, span, PLANE_HIGH, row, at));
		uint4 low = load_streaming(stored_byte(layout, span, PLANE_LOW, row, at));
		uint4 first =
			has_fine ? load_streaming(stored_byte(layout, span, PLANE_FINE, row, at)) : uint4{};
		uint4 second = has_fine
		                   ? load_streaming(stored_byte(layout, span, PLANE_FINE, row, half + at))
		                   : uint4{};
		square += piece_square(high, low, first, false, scale, values + at) +
		          piece_square(high, low, second, true, scale, values + half + at);
	}

	uint32_t team = ((1u << ROW_LANES) - 1) << (lane() / ROW_LANES * ROW_LANES);
	for (int lanes = 1; lanes < ROW_LANES; lanes *= 2)
		square += __shfl_xor_sync(team, square, lanes);
	return refined_row(layout, plan->metric, &plan->probes[probe], span, row, square);
}

/* Undoes ordered_key(). */
DEVICE float
unordered(uint32_t bits)
{
	return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits);
}

/* At least the `rank`-th smallest upper bound, by radix selection. NaN counts as largest. */
DEVICE float
select_upper(const Refined *list, uint32_t count, uint32_t rank, BlockScan::TempStorage *storage)
{
	__shared__ uint32_t histogram[BINS];
	__shared__ uint32_t chosen_bin, rank_in_bin;
	uint32_t prefix = 0;

	for (int shift = 32 - DIGIT_BITS; shift >= 32 - DIGITS * DIGIT_BITS; shift -= DIGIT_BITS)
	{
		if (threadIdx.x < BINS)
			histogram[threadIdx.x] = 0;
		__syncthreads();
#pragma unroll 4
		for (uint32_t i = threadIdx.x; i < count; i += THREADS)
		{
			uint32_t digits = ordered_key(__ldcg(&list[i].upper)) >> shift;
			if (digits >> DIGIT_BITS == prefix)
				atomicAdd(&histogram[digits % BINS], 1);
		}
		__syncthreads();

		uint32_t here = threadIdx.x < BINS ? histogram[threadIdx.x] : 0, before;
		BlockScan(*storage).ExclusiveSum(here, before);
		if (before < rank && rank <= before + here)
		{
			chosen_bin = threadIdx.x;
			rank_in_bin = rank - before;
		}
		__syncthreads();
		prefix = prefix << DIGIT_BITS | chosen_bin;
		rank = rank_in_bin;
	}
	return unordered(prefix << (32 - DIGITS * DIGIT_BITS) | UINT32_MAX >> DIGITS * DIGIT_BITS);
}

/* Moves the rows within the threshold to the front, and to `copy` as far as it reaches. */
DEVICE uint32_t
keep_within(Refined *list, uint32_t count, float threshold, Refined *copy, uint32_t copy_capacity)
{
	const int each = 4;
	__shared__ uint32_t kept;

	if (threadIdx.x == 0)
		kept = 0;
	for (uint32_t first = 0; first < count; first += each * THREADS)
	{
		Refined rows[each];
#pragma unroll
		for (int e = 0; e < each; e++)
		{
			uint32_t i = first + e * THREADS + threadIdx.x;
			rows[e] = i < count ? Refined{__ldcg(&list[i].slot), __ldcg(&list[i].lower),
			                              __ldcg(&list[i].upper)}
			                    : Refined{0, NAN, NAN};
		}
		/* Writes go no further than what every thread has now read. */
		__syncthreads();
#pragma unroll
		for (int e = 0; e < each; e++)
		{
			if (!(rows[e].lower <= threshold))
				continue;
			uint32_t at = atomicAdd(&kept, 1);
			list[at] = rows[e];
			if (at < copy_capacity)
				copy[at] = rows[e];
		}
	}
	__syncthreads();
	return kept;
}

/*
 * The blocks of a probe share its new rows, and the last to finish selects alone. It may overwrite
 * the list and the state, as every other block read them before it arrived. Writing the state also
 * sets `arrived` back to 0 for the next launch.
 *
 * Grid    x: the multiprocessors, divided among the probes; y: a probe
 * Block   512 threads, in teams of 8 for a row
 * Shared  about 1 KB: a histogram and the scan over it
 * Shapes  list[count] of slots -> their lower and upper keys -> those within the new threshold
 */
__global__ static void
__launch_bounds__(THREADS, 2)
	refine_and_select(const __grid_constant__ Plan plan, Selection selection)
{
	__shared__ BlockScan::TempStorage storage;
	const uint32_t teams = THREADS / ROW_LANES;
	uint32_t probe = blockIdx.y;

	await_earlier_kernel();
	ProbeState *shared_state = &plan.states[probe];
	ProbeState state = {shared_state->threshold, shared_state->count, shared_state->refined, 0,
	                    shared_state->longest,   shared_state->is_cut};
	if (selection == SELECT_THRESHOLD)
		state.count = sample_size(&plan, state.count);

	Refined *list = list_of(&plan, probe);
	uint32_t count = MIN(state.count, plan.capacity), want = plan.probes[probe].want;

	/* Neighbouring rows go to different blocks, so that a short list is spread out. */
	for (uint32_t i = state.refined + threadIdx.x / ROW_LANES * gridDim.x + blockIdx.x; i < count;
	     i += teams * gridDim.x)
	{
		Refined row = refine(&plan, probe, list[i].slot);
		if (threadIdx.x % ROW_LANES == 0)
		{
			list[i].lower = row.lower;
			list[i].upper = row.upper;
		}
	}
	if (!arrives_last(&shared_state->arrived, gridDim.x))
		return;

	if (want <= count)
		state.threshold = fminf(state.threshold, select_upper(list, count, want, &storage));
	if (selection == SELECT_THRESHOLD)
		state.is_cut = plan.takes_any && state.threshold < plan.probes->limit;
	state.longest = MAX(state.longest, state.count);
	state.count = state.refined =
		selection == SELECT_THRESHOLD && !state.is_cut
			? 0
			: keep_within(list, count, state.threshold,
	                      plan.final_lists + (size_t) probe * plan.final_capacity,
	                      selection == SELECT_FINAL_ROWS ? plan.final_capacity : 0);
	if (threadIdx.x == 0)
		*(selection == SELECT_FINAL_ROWS ? &plan.final_states[probe] : shared_state) = state;
	if (threadIdx.x == 0 && probe == 0 && selection == SELECT_FINAL_ROWS && is_filtered(&plan))
		*plan.final_counts = *plan.chosen_counts;
}

void
launch_refine_and_select(const Launcher *launcher, const Plan *plan, Selection selection)
{
	/* A block with fewer rows than warps would only add to the election. */
	uint32_t useful = plan->capacity / (THREADS / WARP) + 1;
	uint32_t blocks = MIN(MAX(launcher->multiprocessors / plan->probe_count, 1), useful);

	launch(launcher, refine_and_select, dim3(blocks, plan->probe_count), THREADS, plan, selection);
}

bool
kernels_can_overlap(void)
{
	/* Not the card's version: a new card may be running code made from older PTX. */
	cudaFuncAttributes code;
	return cudaFuncGetAttributes(&code, refine_and_select) == cudaSuccess && code.ptxVersion >= 90;
}
