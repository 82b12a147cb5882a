/* Whose memory a growing cache may take. The README gives the rules and their reasons. */
#ifndef FACEVEC_ENGINE_CACHE_EVICTION_H
#define FACEVEC_ENGINE_CACHE_EVICTION_H

#include "engine/cache/cache.h"

/* Whether the role loses only what is its own if the cache goes. */
extern bool is_at_disposal(const Cache *cache, Rights rights);

/* What the growing cache could gain on the device by taking all that it may. */
extern size_t reclaimable_bytes(const Cache *growing, const Device *device);

/*
 * Frees something on the device: spare planes first, then whole caches, the idlest first. Without
 * `from_others` only the growing cache's own spare planes go. False if nothing is left to take.
 */
extern bool reclaim(Cache *growing, const Device *device, bool from_others);

/* Frees a cache for lack of memory; `unforeseen` as in history_add(). */
extern void evict(Cache *cache, bool unforeseen);

#endif
