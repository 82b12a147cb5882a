/* When a cache's codebook is fitted, and on which rows. */
#ifndef FACEVEC_ENGINE_CACHE_FIT_H
#define FACEVEC_ENGINE_CACHE_FIT_H

#include "engine/cache/cache.h"

/* Gives a cache that has no slots yet its layout, and a codebook if it has none. */
extern void fit_first_rows(Cache *cache, const void *values, const uint16_t *offsets, size_t rows,
                           size_t expected);

/*
 * After as many changes as half its size, compares the codebook with the cache's rows. A cache
 * that has drifted, or is mostly free slots, is emptied, so that the mirror loads it afresh.
 */
extern Status fit_review(Cache *cache);

#endif
