/* A search's condition, in the form that both back ends run. search_protocol.h has its meaning. */
#ifndef FACEVEC_ENGINE_BACKEND_FILTER_H
#define FACEVEC_ENGINE_BACKEND_FILTER_H

#include "engine/codec/layout.h"

/* Chosen rows are given as a bit a slot, in words of so many. A tile is whole words. */
#define WORD_ROWS 32

/*
 * The members of a list are in a cuckoo hash table: each is at one of its two places, so a test
 * costs two loads and no branch however long the list is. Free places hold the first member.
 */
typedef struct MemberTable
{
	int64_t filler;
	uint64_t seed;
	uint32_t first; /* among the filter's places */
	uint32_t mask;  /* its size, a power of two, less one */
} MemberTable;

typedef struct FilterStep
{
	StepKind kind;
	uint32_t tag;
	int64_t low; /* of a range */
	int64_t high;
	MemberTable table; /* of a list */
} FilterStep;

typedef struct Filter
{
	FilterStep *steps;
	int64_t *places;
	uint32_t step_count; /* 0: every row is chosen */
	uint32_t place_count;
} Filter;

/* The lower and the upper half of this give a value's two places. */
ANY_DEVICE uint64_t
member_hash(const MemberTable *table, int64_t value)
{
	/* The multipliers are those of SplitMix64. */
	uint64_t bits = ((uint64_t) value ^ table->seed) * 0xBF58476D1CE4E5B9;
	bits = (bits ^ bits >> 32) * 0x94D049BB133111EB;
	return bits ^ bits >> 29;
}

ANY_DEVICE bool
is_member(const MemberTable *table, const int64_t *places, int64_t value)
{
	uint64_t hash = member_hash(table, value);

	places += table->first;
	return (value == table->filler) | (value == places[hash & table->mask]) |
	       (value == places[hash >> 32 & table->mask]);
}

ANY_DEVICE bool
passes_list(StepKind kind, uint8_t state, bool is_listed)
{
	return (state == TAG_VALUE) & (is_listed == (kind == STEP_IN));
}

/* For a step that tests a tag; `kind` is the step's. An empty slot passes no test. */
ANY_DEVICE bool
passes_test(StepKind kind, const FilterStep *step, const int64_t *places, int64_t value,
            uint8_t state)
{
	if (kind == STEP_IS_NULL)
		return state == TAG_NULL;
	if (kind == STEP_RANGE)
		return (state == TAG_VALUE) & (value >= step->low) & (value <= step->high);
	return passes_list(kind, state, is_member(&step->table, places, value));
}

ANY_DEVICE bool
joins_results(uint32_t kind)
{
	return kind == STEP_AND || kind == STEP_OR;
}

/* Whether the message's condition keeps to the protocol, and uses only tags that it names. */
extern bool condition_is_valid(const SearchMessage *message);

extern Filter filter_make(const SearchMessage *message);
extern void filter_free(Filter *filter);

#endif
