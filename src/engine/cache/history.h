/*
 * What is remembered of caches that were evicted or did not fit. It keeps tables that do not all
 * fit from taking turns at loading, and a load that must fail from being tried for every search.
 */
#ifndef FACEVEC_ENGINE_CACHE_HISTORY_H
#define FACEVEC_ENGINE_CACHE_HISTORY_H

#include "engine/cache/cache.h"

typedef struct Forecast
{
	bool refused;      /* its loads keep failing, and it is too soon for another */
	size_t rows;       /* 0 if unknown */
	double idle_since; /* it may displace only caches that were last used before then */
} Forecast;

/* Notes that a missing cache was asked for. */
extern Forecast history_ask(const CacheKey *key, uint32_t table_blocks);

/* The cache is about to be freed for lack of memory; `unforeseen` if the limits had room for it. */
extern void history_add(const Cache *cache, bool unforeseen);

extern void history_forget(const CacheKey *key);

/* NULL forgets everything. */
extern void history_forget_matching(const CacheFilter *filter);

#endif
