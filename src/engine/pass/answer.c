#include "engine/pass/answer.h"

#include <assert.h>

#include "engine/base/working.h"

static bool
is_chosen(const Pass *pass, uint32_t slot)
{
	return !pass->chosen.words || pass->chosen.words[slot / WORD_ROWS] >> slot % WORD_ROWS & 1;
}

/* The last that starts at or before the slot; an empty cache starts where the next one does. */
static uint32_t
cache_of_slot(const Pass *pass, uint32_t slot)
{
	uint32_t index = 0;

	for (uint32_t count = pass->cache_count; count > 1; count -= count / 2)
		if (pass->caches[index + count / 2].first_slot <= slot)
			index += count / 2;
	return index;
}

static void
make_room(CandidateList *list, size_t more)
{
	list->items =
		working_reserve(list->items, &list->capacity, list->count + more, sizeof(Candidate));
}

void
candidate_list_free(CandidateList *list)
{
	working_free(list->items, list->capacity, sizeof(Candidate));
	*list = (CandidateList){0};
}

/* `slot` is the cache's own. */
static void
append(CandidateList *list, const Pass *pass, uint32_t cache, uint32_t slot, double bound)
{
	const RowMap *map = &pass->caches[cache].cache->map;

	assert(list->count < list->capacity && rowmap_holds(map, slot));
	assert(is_chosen(pass, pass->caches[cache].first_slot + slot));
	list->items[list->count++] = (Candidate){rowmap_row(map, slot), bound, 0, cache};
}

/* A loop of its own, so that the cache misses overlap. */
static void
add_buffers(const Pass *pass, Candidate *candidates, size_t count)
{
	for (Candidate *next = candidates; next < candidates + count; next++)
		next->buffer = pass->caches[next->cache].cache->map.states[row_block(next->row)].buffer;
}

void
list_unbounded_rows(Pass *pass)
{
	pass->unbounded.count = 0;
	for (uint32_t c = 0; c < pass->cache_count; c++)
	{
		const SlotList *slots = rowmap_unbounded(&pass->caches[c].cache->map);

		make_room(&pass->unbounded, slots->count);
		for (size_t i = 0; i < slots->count; i++)
			if (is_chosen(pass, pass->caches[c].first_slot + slots->items[i]))
				append(&pass->unbounded, pass, c, slots->items[i], -INFINITY);
	}
}

size_t
answer_size(const Pass *pass, uint32_t probe)
{
	const Collector *collector = &pass->collectors[probe];
	Coverage coverage = pass->questions[probe].coverage;

	if (coverage == COVER_NOTHING)
		return 0;

	size_t count = coverage == COVER_EVERYTHING ? pass->chosen.count
	                                            : pass->unbounded.count + collector->count;
	return collector->overflowed || count > collector->quota ? ANSWER_LOST : count;
}

static void
append_every_row(const Pass *pass, CandidateList *list)
{
	for (uint32_t c = 0; c < pass->cache_count; c++)
	{
		const RowMap *map = &pass->caches[c].cache->map;

		for (uint32_t slot = 0; slot < map->slots_used; slot++)
			if (rowmap_holds(map, slot) && is_chosen(pass, pass->caches[c].first_slot + slot))
				append(list, pass, c, slot, -INFINITY);
	}
}

double
answer_append(const Pass *pass, uint32_t probe, CandidateList *list)
{
	const ProbeRequest *question = &pass->questions[probe];
	const Collector *collector = &pass->collectors[probe];
	size_t count = answer_size(pass, probe), before = list->count;

	assert(count != ANSWER_LOST);
	if (count == 0)
		return INFINITY;
	make_room(list, count);
	if (question->coverage == COVER_EVERYTHING)
	{
		append_every_row(pass, list);
		assert(list->count == before + count);
		return INFINITY;
	}

	for (size_t i = 0; i < pass->unbounded.count; i++)
		list->items[list->count++] = pass->unbounded.items[i];
	for (const Refined *row = collector->rows; row < collector->rows + collector->count; row++)
	{
		uint32_t cache = cache_of_slot(pass, row->slot);

		append(list, pass, cache, row->slot - pass->caches[cache].first_slot,
		       distance_below(pass->metric, question, row->lower));
	}
	add_buffers(pass, list->items + before, count);

	if (pass->is_cut)
		return -INFINITY;

	bool has_rest = collector->upper_count == collector->want && count < pass->chosen.count;
	return has_rest ? distance_below(pass->metric, question, collector->threshold) : INFINITY;
}
