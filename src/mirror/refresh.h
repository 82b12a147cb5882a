/* Brings a cache up to a stamp, by a patch or by a sweep. */
#ifndef FACEVEC_MIRROR_REFRESH_H
#define FACEVEC_MIRROR_REFRESH_H

#include "mirror/patch.h"

/* Whether a cache in this state has the mirror's stamp and tags. */
extern bool state_serves(const CacheState *state, const Mirror *mirror);

/*
 * Brings the cache up to the mirror's stamp and tags, and then sends `next`, unless that is NULL.
 * Needs a connection.
 *
 * *state is a guess at the cache's state, or all zero, and is left as a better one. A wrong guess
 * can leave the cache stale, which the engine then says in its reply to `next`.
 */
extern Reply refresh_cache(Mirror *mirror, CacheState *state, Request *next);

#endif
