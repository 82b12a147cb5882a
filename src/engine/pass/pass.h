/*
 * One pass over the codes of some caches, on all of their devices, for any number of probes.
 *
 * The pass numbers the slots of its caches one after another, so the back ends and the collectors
 * see one long cache, and each probe has one threshold.
 */
#ifndef FACEVEC_ENGINE_PASS_PASS_H
#define FACEVEC_ENGINE_PASS_PASS_H

#include "engine/cache/cache.h"

/* Candidates that one pass, and so one probe, may have: 384 MB in a reply. */
#define MAX_PASS_CANDIDATES ((size_t) 1 << 24)

typedef struct PassCache
{
	Cache *cache;
	uint8_t tags[MAX_TAGS]; /* the cache's number for each of the filter's tags */
	uint32_t first_slot;    /* the pass's number for its slot 0 */
	uint32_t skipped_slots; /* rows in so many of its first slots may be left out */
	bool scanned;
} PassCache;

typedef struct CandidateList
{
	Candidate *items;
	size_t count;
	size_t capacity;
} CandidateList;

/* Start it as all zero. */
typedef struct Pass
{
	PassCache *caches;
	size_t cache_count;
	size_t cache_capacity;
	uint64_t slots;

	Metric metric;
	const Filter *filter; /* needed until pass_run() returns */
	uint32_t count;
	ProbeRequest questions[MAX_PASS_PROBES];

	/* Set by pass_run(). */
	size_t quota; /* each probe's share of the candidates that there is room for */
	Collector collectors[MAX_PASS_PROBES];
	ChosenRows chosen;
	CandidateList unbounded; /* the chosen rows that have no code */
	bool on_gpu;
	bool is_cut; /* some rows were not looked at, since every probe had enough */
} Pass;

/* How many more candidates the engine's memory limit allows now, up to MAX_PASS_CANDIDATES. */
extern size_t candidates_with_room(void);

/* Leaves it with no cache, no probe and a filter that chooses every row, and frees long lists. */
extern void pass_reset(Pass *pass);

/* `tags` are a SearchedCache's, or NULL. Adds nothing and returns false if the cache lacks one. */
extern bool pass_add_cache(Pass *pass, Cache *cache, const TagId tags[MAX_TAGS]);

/* How many probes make a pass that is efficient, or with `brief` one that delays others little. */
extern uint32_t pass_width(const Pass *pass, bool brief);
extern uint32_t pass_width_for(const Cache *cache);

extern Status pass_run(Pass *pass);

extern void pass_scrub(Pass *pass);

#endif
