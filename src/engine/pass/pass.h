/* One pass over a cache's codes, on all of its devices, for any number of probes. */
#ifndef FACEVEC_ENGINE_PASS_PASS_H
#define FACEVEC_ENGINE_PASS_PASS_H

#include "engine/cache/cache.h"

/* Candidates that one pass, and so one probe, may have: 384 MB in a reply. */
#define MAX_PASS_CANDIDATES ((size_t) 1 << 24)

typedef struct Pass
{
	Cache *cache;
	Metric metric;
	uint32_t first_slot; /* rows in lower slots may be left out */
	uint32_t count;
	ProbeRequest questions[MAX_PASS_PROBES];
	Collector collectors[MAX_PASS_PROBES];
	bool on_gpu;
} Pass;

typedef struct CandidateList
{
	Candidate *items;
	size_t count;
	size_t capacity;
} CandidateList;

/* How many probes make a pass that is efficient, or with `brief` one that delays others little. */
extern uint32_t pass_width(const Cache *cache, bool brief);

extern Status pass_run(Pass *pass);

/*
 * Appends one probe's candidates and sets its rest_bound. Returns false if they were too many for
 * its share of the pass.
 */
extern bool pass_answer(const Pass *pass, uint32_t probe, CandidateList *list, double *rest_bound);

extern void pass_scrub(Pass *pass);

#endif
