/*
 * Encodes the layers of caches on the host, a few rows at a time. That takes several times as long
 * as a load, so neither loads nor patches wait for it: they leave a row's layers blank.
 */
#ifndef FACEVEC_ENGINE_CACHE_LAYERING_H
#define FACEVEC_ENGINE_CACHE_LAYERING_H

#include "engine/cache/cache.h"

/*
 * A GPU reads a smaller high plane in less time than the host takes to project a probe. Tests lower
 * this.
 */
extern size_t fewest_gpu_bytes_for_layers;

/* Whether it has no layers to search yet, but soon may. */
extern bool awaits_layers(const Cache *cache);

/* Has the next steps look at all caches again. */
extern void layering_wake(void);

/* Takes about a fifth of a millisecond. Returns false if there was nothing to do. */
extern bool layering_step(void);

extern void layering_scrub(void);

#endif
