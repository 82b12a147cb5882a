#include "engine/cpu/choose.h"

#include <assert.h>
#include <endian.h>

#include "common/vectorized.h"
#include "engine/cpu/kernels.h"

/* Inlined once for each kind, so that the loop has no branch and vectorises. */
ANY_DEVICE void
test_rows_as(StepKind kind, FilterStep step, const int64_t *restrict places,
             const int64_t *restrict values, const uint8_t *restrict states, size_t count,
             uint8_t *restrict results)
{
	for (size_t i = 0; i < count; i++)
		results[i] = passes_test(kind, &step, places, values[i], states[i]);
}

/* Up to here, comparing a row with every member beats its hash and two scattered loads. */
#define SMALL_TABLE_PLACES 32

ANY_DEVICE void
test_few_members(FilterStep step, const int64_t *restrict places, const int64_t *restrict values,
                 const uint8_t *restrict states, size_t count, uint8_t *restrict results)
{
	for (size_t i = 0; i < count; i++)
		results[i] = values[i] == step.table.filler;
	for (size_t at = step.table.first; at <= step.table.first + step.table.mask; at++)
		for (size_t i = 0; places[at] != step.table.filler && i < count; i++)
			results[i] |= values[i] == places[at];
	for (size_t i = 0; i < count; i++)
		results[i] = passes_list(step.kind, states[i], results[i]);
}

ANY_DEVICE void
test_rows(const Filter *filter, FilterStep step, const Span *span, size_t first, size_t count,
          uint8_t *results)
{
	const int64_t *values = (const int64_t *) span->plane[PLANE_TAG + step.tag] + first;
	const uint8_t *states = span->plane[PLANE_TAG_STATE + step.tag] + first;

	if (step.kind == STEP_RANGE)
		test_rows_as(STEP_RANGE, step, filter->places, values, states, count, results);
	else if (step.kind != STEP_IS_NULL && step.table.mask < SMALL_TABLE_PLACES)
		test_few_members(step, filter->places, values, states, count, results);
	else if (step.kind == STEP_IN)
		test_rows_as(STEP_IN, step, filter->places, values, states, count, results);
	else if (step.kind == STEP_NOT_IN)
		test_rows_as(STEP_NOT_IN, step, filter->places, values, states, count, results);
	else
		test_rows_as(STEP_IS_NULL, step, filter->places, values, states, count, results);
}

ANY_DEVICE void
join_results(StepKind kind, uint8_t *restrict left, const uint8_t *restrict right, size_t count)
{
	for (size_t i = 0; i < count; i++)
		left[i] = kind == STEP_AND ? left[i] & right[i] : left[i] | right[i];
}

VECTORIZED_TO_512 uint32_t
choose_rows(const Filter *filter, const Span *span, uint32_t first, uint32_t count, uint8_t *chosen)
{
	_Alignas(CHUNK_BYTES) uint8_t stack[MAX_CONDITION_DEPTH][BLOCK_ROWS];
	size_t depth = 0;
	uint16_t total = 0;

	assert(count <= BLOCK_ROWS && count % WORD_ROWS == 0);
	for (const FilterStep *step = filter->steps; step < filter->steps + filter->step_count; step++)
	{
		if (joins_results(step->kind))
		{
			assert(depth >= 2);
			depth--;
			join_results(step->kind, stack[depth - 1], stack[depth], count);
		}
		else
			test_rows(filter, *step, span, first, count, stack[depth++]);
	}
	assert(depth == 1);
	for (size_t i = 0; i < count; i++)
		total += chosen[i] = stack[0][i];
	return total;
}

uint32_t
chosen_word(const uint8_t *chosen)
{
	uint32_t word = 0;

	for (int i = 0; i < WORD_ROWS; i += 8)
	{
		uint64_t eight;

		/* The product gathers the lowest bit of each byte in its highest byte. */
		memcpy(&eight, chosen + i, sizeof eight);
		word |= (uint32_t) (le64toh(eight) * 0x0102040810204080 >> 56) << i;
	}
	return word;
}
