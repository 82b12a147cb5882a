/* The start and the end of sweeps. engine_protocol.h says what one is. */
#ifndef FACEVEC_ENGINE_CACHE_SWEEP_H
#define FACEVEC_ENGINE_CACHE_SWEEP_H

#include "engine/cache/cache.h"

/* The cache or successor whose sweep the request continues or would join; NULL if there is none. */
extern Cache *sweep_find(const SweepRequest *request);

/* Does what SWEEP_START asks. Afterwards sweep_find() gives the cache to fill, if there is one. */
extern Status sweep_start(const SweepRequest *request);

/* Marks blocks as visited. With the last the sweep ends, and a successor takes over. */
extern void sweep_advance(Cache *cache, BlockRun visited);

/* Role 0 is the upkeep's, and no user. */
extern void note_user(Cache *cache, uint32_t role);

#endif
