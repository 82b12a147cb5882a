/* Sends a cache the pages that the change log lists. */
#ifndef FACEVEC_MIRROR_PATCH_H
#define FACEVEC_MIRROR_PATCH_H

#include "mirror/changes.h"
#include "mirror/column.h"

typedef struct Request
{
	Operation operation;
	const void *body;
	size_t length;
	bool is_sent;
} Request;

/* Replaces *state by the engine's. */
extern Reply ask_state(const Mirror *mirror, CacheState *state);

/*
 * Sends the changes that follow *state, and updates it. It stops early if the cache proves to be in
 * another state. The last piece carries `next`, unless that is NULL; the reply is then to `next`,
 * and *state only a guess.
 */
extern Reply patch_cache(Mirror *mirror, CacheState *state, ChangedBlocks changed, Request *next);

#endif
