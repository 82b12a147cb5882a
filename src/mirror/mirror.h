/* Keeps the engine's cache of a heap column fresh enough for a snapshot. See README. */
#ifndef FACEVEC_MIRROR_MIRROR_H
#define FACEVEC_MIRROR_MIRROR_H

#include "utils/relcache.h"

#include "heap/row_id.h"
#include "link/client.h"
#include "type/storage.h"

typedef struct Mirror
{
	Relation table;
	const Storage *storage;
	CacheKey key;         /* has the column and its dimensions */
	uint64 stamp;         /* what the snapshot needs */
	bool must_lock_pages; /* SERIALIZABLE, until the first refresh */
	uint64 pages_refreshed;
} Mirror;

/* Whether the engine may cache this heap. Changes that write no WAL cannot be noticed. */
extern bool mirror_supports(Relation table);

/*
 * Call it after taking the snapshot and any predicate lock; it then serves that snapshot for as
 * long as the table stays open. The placement follows facevec.device. Nothing needs closing.
 */
extern void mirror_init(Mirror *mirror, Relation table, AttrNumber attnum, const Storage *storage,
                        Shape shape);

/* Whether this backend has used the same cache before, as far as it remembers. */
extern bool mirror_is_familiar(const Mirror *mirror);

/*
 * Sends a request made of `head`, which names mirror->key and mirror->stamp, and `tail`. Starts
 * the engine and refreshes the cache as needed, and tries once more if the engine dies.
 *
 * If the status is not STATUS_SUCCESS the caller does the work itself. Under facevec.device = gpu
 * or cpu that is only ever STATUS_TOO_LARGE: other failures raise an error.
 */
extern Reply mirror_call(Mirror *mirror, Operation operation, const void *head, size_t head_length,
                         const void *tail, size_t tail_length);

/* Loads or refreshes the cache. Raises an error if that fails, under any facevec.device. */
extern void mirror_prewarm(Mirror *mirror);

/* The error for a reply that failed. */
extern void raise_engine_failure(Relation relation, Reply reply);

#endif
