#include "engine/backend/filter.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/random.h>

#include "common/service/memory.h"

/* Cuckoo hashing works up to half full. At a third, few members have to move another. */
#define PLACES_PER_MEMBER 3
#define FEWEST_PLACES 16

/* So many moves for one member mean a cycle, and the table is made again with another seed. */
#define MOST_MOVES 100

static bool
has_list(uint32_t kind)
{
	return kind == STEP_IN || kind == STEP_NOT_IN;
}

bool
condition_is_valid(const SearchMessage *message)
{
	const SearchHead *head = &message->head;
	uint32_t depth = 0, used_tags = 0;
	uint64_t members = 0;

	for (uint32_t s = 0; s < head->step_count; s++)
	{
		ConditionStep step = message->steps[s];

		if (joins_results(step.kind))
		{
			if (depth-- < 2)
				return false;
			continue;
		}
		if (step.kind > STEP_OR || step.tag >= MAX_TAGS || ++depth > MAX_CONDITION_DEPTH)
			return false;
		if (has_list(step.kind) &&
		    (step.low < 0 || step.low > step.high || (uint64_t) step.high > head->member_count))
			return false;
		members += has_list(step.kind) ? step.high - step.low : 0;
		used_tags |= 1u << step.tag;
	}
	for (uint32_t c = 0; used_tags && c < head->cache_count; c++)
		for (uint32_t tag = 0; tag < MAX_TAGS; tag++)
			if (used_tags >> tag & 1 && message->caches[c].tags[tag] == 0)
				return false;
	return depth == (head->step_count > 0) && members <= MAX_CONDITION_MEMBERS;
}

static bool
place_member(const MemberTable *table, int64_t *places, int64_t member)
{
	uint64_t hash = member_hash(table, member);
	size_t first = hash & table->mask, second = hash >> 32 & table->mask;
	size_t at = places[first] == table->filler ? first : second;

	if (member == table->filler || places[first] == member || places[second] == member)
		return true;
	for (int move = 0; move < MOST_MOVES; move++)
	{
		int64_t displaced = places[at];

		places[at] = member;
		if (displaced == table->filler)
			return true;
		member = displaced;
		hash = member_hash(table, member);
		at ^= (hash ^ hash >> 32) & table->mask; /* its other place */
	}
	return false;
}

/* Seeds start at random, so that no list can be made to fail again and again. */
static uint64_t
next_seed(void)
{
	static uint64_t seed;

	if (seed == 0 && getrandom(&seed, sizeof seed, 0) < 0)
		seed = 1;
	return seed += 0x9E3779B97F4A7C15;
}

static MemberTable
add_table(Filter *filter, size_t *capacity, const int64_t *members, size_t count)
{
	size_t size = FEWEST_PLACES, placed = 0;

	while (size < PLACES_PER_MEMBER * count)
		size *= 2;

	MemberTable table = {members[0], 0, filter->place_count, size - 1};

	filter->place_count += size;
	filter->places = reserve(filter->places, capacity, filter->place_count, sizeof(int64_t));
	for (int64_t *places = filter->places + table.first; placed < count;)
	{
		table.seed = next_seed();
		for (size_t i = 0; i < size; i++)
			places[i] = table.filler;
		for (placed = 0; placed < count && place_member(&table, places, members[placed]); placed++)
			continue;
	}
	return table;
}

Filter
filter_make(const SearchMessage *message)
{
	Filter filter = {.step_count = message->head.step_count};
	size_t capacity = 0;

	assert(condition_is_valid(message));
	if (filter.step_count > 0)
		filter.steps = allocate_zeroed(filter.step_count, sizeof(FilterStep));
	for (uint32_t s = 0; s < filter.step_count; s++)
	{
		ConditionStep given = message->steps[s];
		FilterStep *step = &filter.steps[s];

		*step = (FilterStep){given.kind, given.tag, given.low, given.high, {0}};
		if (has_list(given.kind) && given.low < given.high)
			step->table =
				add_table(&filter, &capacity, message->members + given.low, given.high - given.low);
		else if (given.kind == STEP_IN)
			*step = (FilterStep){STEP_RANGE, given.tag, 1, 0, {0}};
		else if (given.kind == STEP_NOT_IN)
			*step = (FilterStep){STEP_RANGE, given.tag, INT64_MIN, INT64_MAX, {0}};
	}
	return filter;
}

void
filter_free(Filter *filter)
{
	free(filter->steps);
	free(filter->places);
	*filter = (Filter){0};
}
