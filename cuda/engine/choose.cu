/* Runs a search's filter over the tags, before any code is read. */
#include "engine/kernel.cuh"

#define THREADS 256

/* A lane has the tags of this many rows in flight. For hashes a warp then has one tile. */
#define WARP_WORDS (HASH_TILE_ROWS / WORD_ROWS)
#define BLOCK_WORDS (WARP_WORDS * THREADS / WARP)

static_assert(WORD_ROWS == WARP && MAX_CONDITION_DEPTH <= 32, "a word is a ballot, and a stack");

/* The rows of a lane. Words past the shard's end repeat its last one. */
typedef struct LaneSlots
{
	const Span *span[WARP_WORDS];
	uint32_t row[WARP_WORDS];
} LaneSlots;

DEVICE LaneSlots
find_rows(const Shard *shard, uint32_t first_word, uint32_t words)
{
	uint32_t tile_words = shard->layout.tile_rows / WORD_ROWS;
	uint32_t word = min(first_word, words - 1);
	const Span *span = span_of_tile(shard, word / tile_words);
	uint32_t row = (word - span->first_tile * tile_words) * WORD_ROWS + lane(), rows = span->rows;
	LaneSlots slots;

#pragma unroll
	for (int w = 0; w < WARP_WORDS; w++)
	{
		if (row >= rows)
		{
			row = lane();
			rows = (++span)->rows;
		}
		slots.span[w] = span;
		slots.row[w] = row;
		row += first_word + w + 1 < words ? WORD_ROWS : 0;
	}
	return slots;
}

/* Each row has its results on a stack of bits, with the last in bit 0. */
DEVICE void
push_tests(uint32_t stacks[WARP_WORDS], const FilterStep *step, const int64_t *places,
           const LaneSlots *slots)
{
	int64_t values[WARP_WORDS];
	uint8_t states[WARP_WORDS];

#pragma unroll
	for (int w = 0; w < WARP_WORDS; w++)
	{
		uint8_t *const *planes = slots->span[w]->plane + step->tag;

		values[w] = __ldg((const int64_t *) planes[PLANE_TAG] + slots->row[w]);
		states[w] = __ldg(planes[PLANE_TAG_STATE] + slots->row[w]);
	}
#pragma unroll
	for (int w = 0; w < WARP_WORDS; w++)
		stacks[w] = stacks[w] << 1 | passes_test(step->kind, step, places, values[w], states[w]);
}

/* Returns word w of the warp in lane w, and 0 in the other lanes. */
DEVICE uint32_t
run_filter(const Filter *filter, const LaneSlots *slots)
{
	uint32_t stacks[WARP_WORDS] = {}, own = 0;

	for (uint32_t s = 0; s < filter->step_count; s++)
	{
		FilterStep step = filter->steps[s];

		if (!joins_results(step.kind))
		{
			push_tests(stacks, &step, filter->places, slots);
			continue;
		}
#pragma unroll
		for (int w = 0; w < WARP_WORDS; w++)
			stacks[w] = step.kind == STEP_AND ? stacks[w] >> 1 & (stacks[w] | ~1u)
			                                  : stacks[w] >> 1 | (stacks[w] & 1);
	}
#pragma unroll
	for (int w = 0; w < WARP_WORDS; w++)
	{
		uint32_t word = __ballot_sync(ALL_LANES, stacks[w] & 1);
		own = lane() == w ? word : own;
	}
	return own;
}

/*
 * Writes a bit for each row, lists the tiles that have one set, and counts both. The counts are
 * summed in the block first, as atomics on one address take turns.
 *
 * Grid    a block for each 2,048 rows
 * Block   256 threads; a lane takes the same row of 8 consecutive words
 * Shared  12 bytes: the block's counts, and where its tiles go in the list
 * Shapes  tags[tiles * tile_rows] -> chosen_words[words] and live_tiles[]
 */
__global__ static void
__launch_bounds__(THREADS) choose_rows(const __grid_constant__ Plan plan, uint32_t words)
{
	__shared__ ChosenCounts counts;
	__shared__ uint32_t block_start;
	uint32_t first_word = blockIdx.x * BLOCK_WORDS + threadIdx.x / WARP * WARP_WORDS;
	uint32_t tile_words = plan.shard.layout.tile_rows / WORD_ROWS, index = first_word + lane();

	await_earlier_kernel();
	if (threadIdx.x == 0)
		counts = ChosenCounts{};
	__syncthreads();

	LaneSlots slots = find_rows(&plan.shard, first_word, words);
	uint32_t word = run_filter(&plan.filter, &slots);

	word = index < words ? word : 0;
	if (lane() < WARP_WORDS && index < words)
		plan.chosen_words[index] = word;

	/* A tile is listed by the lane that has its first word. */
	uint32_t listing = __ballot_sync(ALL_LANES, word != 0), rows = __popc(word), warp_start = 0;

	listing = tile_words == 1 ? listing : listing != 0;
	for (int lanes = 1; lanes < WARP_WORDS; lanes *= 2)
		rows += __shfl_xor_sync(ALL_LANES, rows, lanes);
	if (lane() == 0 && listing)
	{
		warp_start = atomicAdd(&counts.tiles, __popc(listing));
		atomicAdd(&counts.rows, rows);
	}
	warp_start = __shfl_sync(ALL_LANES, warp_start, 0);
	__syncthreads();
	if (threadIdx.x == 0 && counts.tiles > 0)
	{
		block_start = atomicAdd(&plan.chosen_counts->tiles, counts.tiles);
		atomicAdd(&plan.chosen_counts->rows, counts.rows);
	}
	__syncthreads();
	if (listing >> lane() & 1)
		plan.live_tiles[block_start + warp_start + __popc(listing & ((1u << lane()) - 1))] =
			LiveTile{index / tile_words, word};
}

void
launch_choose_rows(const Launcher *launcher, const Plan *plan)
{
	uint32_t words = plan->shard.tiles * (plan->shard.layout.tile_rows / WORD_ROWS);

	launch(launcher, choose_rows, dim3(divide_up(words, BLOCK_WORDS)), THREADS, plan, words);
}
