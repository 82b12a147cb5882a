/* Finds memory for a growing cache: GPUs before the CPU, and at others' cost where it may. */
#ifndef FACEVEC_ENGINE_CACHE_PLACEMENT_H
#define FACEVEC_ENGINE_CACHE_PLACEMENT_H

#include "engine/cache/cache.h"

/* Planes are added only up to these shares of a limit, lest the next insert drop them. */
#define FINE_SHARE 0.45
#define LAYERS_SHARE 0.75

/* What caches may still take on the device when they are loaded. */
extern size_t room_for_loads(const Device *device);

/* Whether so many rows, with no spare planes, fit in what the cache holds and may take. */
extern bool could_fit(const Cache *cache, size_t rows, uint32_t tag_count);

/* Grows the map to `blocks`. */
extern bool make_room_for_blocks(Cache *cache, size_t blocks);

/* Grows the store and the map to `slots`, planning for its expected_rows. May drop spare planes. */
extern bool make_room_for_slots(Cache *cache, size_t slots);

#endif
