/* Changes to a cache's rows. A failure frees the cache. */
#ifndef FACEVEC_ENGINE_CACHE_LOAD_H
#define FACEVEC_ENGINE_CACHE_LOAD_H

#include "engine/cache/cache.h"
#include "engine/cache/put.h"

/* Comes before a put is applied. It may leave the cache waiting for its codebook. */
extern Status load_prepare(Cache *cache, const Put *put);

/* Replaces the blocks of the put, or of a piece cut from it. */
extern Status load_apply(Cache *cache, const Put *put);

extern void load_scrub(void);

#endif
