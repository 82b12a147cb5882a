/* Changes to a cache's rows, made by the holder of its lease. A failure empties the cache. */
#ifndef FACEVEC_ENGINE_CACHE_LOAD_H
#define FACEVEC_ENGINE_CACHE_LOAD_H

#include "engine/cache/cache.h"

/* A PutRequest, taken apart and checked. */
typedef struct Put
{
	const BlockUpdate *updates;
	size_t blocks;
	const uint8_t *values;
	const uint16_t *offsets;
	size_t rows;
} Put;

extern Status load_put(Cache *cache, const Put *put);

/* Drops the blocks from `blocks` on. */
extern Status load_trim(Cache *cache, uint32_t blocks);

extern void load_scrub(void);

#endif
