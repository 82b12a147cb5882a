/* What the engine's benchmarks share. */
#ifndef FACEVEC_BENCH_TIMING_H
#define FACEVEC_BENCH_TIMING_H

#include "engine/contract.h"
#include "engine/samples.h"

typedef struct Timing
{
	double median; /* milliseconds */
	double best;
	double p99;
	double candidates; /* of a request's first probe, on average */
	uint64_t rows_scanned;
} Timing;

/* fill_rows() on every core. */
extern void fill_in_parallel(void *values, Kind kind, Shape shape, size_t first, size_t count);

/* The nearest `want` by the shape's usual metric. It has no probes yet. */
extern SearchMessage plain_search(const SearchedCache *caches, uint32_t cache_count,
                                  uint32_t probe_count, uint64_t want);

/*
 * Sends each message in turn, again and again with fresh probes, so that they meet the same noise.
 * `lean` is added to the first dimension of every probe.
 */
extern void time_searches(Channel *channel, Kind kind, float lean, const SearchMessage *messages,
                          size_t count, Timing *timings);

/* Clients that each ask again after some work of their own. Returns the searches a second. */
extern double time_crowd(Kind kind, SearchMessage message, uint32_t clients, double work_seconds);

#endif
