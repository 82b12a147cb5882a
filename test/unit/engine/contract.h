/* Checks the engine's replies against a plain scan, by the promises in search_protocol.h. */
#ifndef FACEVEC_TEST_CONTRACT_H
#define FACEVEC_TEST_CONTRACT_H

#include "rig.h"

typedef struct Table
{
	CacheKey key;
	uint64_t stamp;
	void *values;
	size_t rows;
} Table;

extern double reference_distance(const Table *table, Metric metric, const void *probe, size_t row);

extern RigSearch request_for(const Table *table, Metric metric, uint32_t probes, uint64_t want,
                             double max_distance);

/* These return the number of candidates. */
extern size_t check_answer(const Table *table, RigSearch request, const void *probes,
                           RigAnswer answer);
extern size_t check_search(Channel *channel, const Table *table, RigSearch request,
                           const void *probes);
extern size_t check_pairs(Channel *channel, const Table *table, Metric metric, double max_distance);

#endif
