/* When a cache's codebook is fitted, and on which rows. The fitting runs in the background. */
#ifndef FACEVEC_ENGINE_CACHE_FIT_H
#define FACEVEC_ENGINE_CACHE_FIT_H

#include "engine/cache/cache.h"

/* Gives a cache that has no slots yet its layout, after fitting a codebook if it has none. */
extern void fit_first_rows(Cache *cache, const void *values, const uint16_t *offsets, size_t rows);

/* No row can be stored while this holds. */
extern bool awaits_codebook(const Cache *cache);

/* After as many changes as half the cache's size, looks for a better codebook. */
extern void fit_review(Cache *cache);

#endif
