/*
 * The rows that may be among one probe's nearest. Once `want` rows are known to have keys up to
 * some threshold, a row whose key must be above it is of no interest. Any thread may add.
 */
#ifndef FACEVEC_ENGINE_BACKEND_COLLECTOR_H
#define FACEVEC_ENGINE_BACKEND_COLLECTOR_H

#include <pthread.h>

#include "engine/codec/bound.h"

typedef struct __attribute__((aligned(16))) Collector
{
	float threshold; /* read it with collector_threshold() */
	bool overflowed; /* more than `quota` rows remain; the answer is void */
	pthread_mutex_t lock;
	size_t want;
	size_t quota;
	float *uppers; /* the `want` smallest upper bounds, and until the finish a few more */
	size_t upper_count;
	size_t upper_capacity;
	Refined *rows;
	size_t count;
	size_t capacity;
} Collector;

static inline float
collector_threshold(const Collector *collector)
{
	float threshold;
	__atomic_load(&collector->threshold, &threshold, __ATOMIC_RELAXED);
	return threshold;
}

/* Takes a collector that is all zero or was used before. */
extern void collector_reset(Collector *collector, const PreparedProbe *probe, size_t quota);

extern void collector_add(Collector *collector, const Refined *rows, size_t count);
extern void collector_give_up(Collector *collector);

/* Leaves the rows within the final threshold, sorted by lower bound. */
extern void collector_finish(Collector *collector);

/* Frees its lists if they are long. */
extern void collector_trim(Collector *collector);
extern void collector_free(Collector *collector);

#endif
