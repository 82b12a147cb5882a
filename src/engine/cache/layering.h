/*
 * Encodes the layers of caches on the CPU, a few rows at a time. That takes several times as long
 * as a load, so neither loads nor patches wait for it: they leave a row's layers blank.
 */
#ifndef FACEVEC_ENGINE_CACHE_LAYERING_H
#define FACEVEC_ENGINE_CACHE_LAYERING_H

#include "engine/cache/cache.h"

/* Whether it has no layers to search yet, but soon may. */
extern bool awaits_layers(const Cache *cache);

/* Has the next steps look at all caches again. */
extern void layering_wake(void);

/* Takes about a fifth of a millisecond. Returns false if there was nothing to do. */
extern bool layering_step(void);

#endif
