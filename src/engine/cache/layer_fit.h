/* Fits the axes of a cache's layers in the background, and again when half of its rows change. */
#ifndef FACEVEC_ENGINE_CACHE_LAYER_FIT_H
#define FACEVEC_ENGINE_CACHE_LAYER_FIT_H

#include "engine/cache/cache.h"

extern bool layer_fit_is_due(const Cache *cache);

/*
 * Does nothing while another cache is fitted, as each holds a sample of many megabytes. Calls
 * `done` at the end. By then the cache has better axes and no layers, or is as it was.
 */
extern void layer_fit_start(Cache *cache, void (*done)(void));

#endif
