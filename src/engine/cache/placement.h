/* Finds memory for a growing gallery: GPUs before the CPU, and at the cost of idle galleries. */
#ifndef FACEVEC_ENGINE_CACHE_PLACEMENT_H
#define FACEVEC_ENGINE_CACHE_PLACEMENT_H

#include "engine/cache/gallery.h"

/* Grows the map to `blocks`. */
extern bool make_room_for_blocks(Gallery *gallery, size_t blocks);

/* Grows the store and the map to `slots`, planning for `expected`. May drop spare planes. */
extern bool make_room_for_slots(Gallery *gallery, size_t slots, size_t expected);

#endif
