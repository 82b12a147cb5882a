/* When a cache should be built again: for a better codebook, fewer free slots or better memory. */
#ifndef FACEVEC_ENGINE_CACHE_REBUILD_H
#define FACEVEC_ENGINE_CACHE_REBUILD_H

#include "engine/cache/cache.h"

/* Only if a successor fits beside it. */
extern bool wants_rebuild(const Cache *cache);

extern void note_rebuild(Cache *cache);

/* Once a second: asks the worker for rebuilds, and frees the successors that nobody fills. */
extern void rebuilds_tend(void);

#endif
