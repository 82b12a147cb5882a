/* Finds memory for a growing cache: GPUs before the CPU, and at the cost of idle caches. */
#ifndef FACEVEC_ENGINE_CACHE_PLACEMENT_H
#define FACEVEC_ENGINE_CACHE_PLACEMENT_H

#include "engine/cache/cache.h"

/* Grows the map to `blocks`. */
extern bool make_room_for_blocks(Cache *cache, size_t blocks);

/* Grows the store and the map to `slots`, planning for `expected`. May drop spare planes. */
extern bool make_room_for_slots(Cache *cache, size_t slots, size_t expected);

#endif
