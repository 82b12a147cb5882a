/* Keeps the engine's cache of a heap column fresh enough for a snapshot. See README. */
#ifndef FACEVEC_MIRROR_MIRROR_H
#define FACEVEC_MIRROR_MIRROR_H

#include "mirror/column.h"

/* Whether the engine may cache this heap. Changes that write no WAL cannot be noticed. */
extern bool mirror_supports(Relation table);

/*
 * Call it after taking the snapshot and any predicate lock; it then serves that snapshot for as
 * long as the table stays open. The placement follows facevec.device. Nothing needs closing.
 */
extern void mirror_init(Mirror *mirror, Relation table, AttrNumber attnum, const Storage *storage,
                        Shape shape);

/*
 * The same for another heap of the same search, which was locked before `first` was made. It saves
 * reading and flushing the WAL again for each partition.
 */
extern void mirror_init_beside(Mirror *mirror, Relation table, AttrNumber attnum,
                               const Mirror *first);

/*
 * Has the cache keep these columns of the heap as tags, so that a condition's tag number i means
 * columns[i]. Returns false, and changes nothing, if one cannot be a tag. A cache that lacks one
 * is loaded again by the next request.
 */
extern bool mirror_use_tags(Mirror *mirror, const AttrNumber *columns, int count);

/* Whether this backend has used the same cache before, as far as it remembers. */
extern bool mirror_is_familiar(const Mirror *mirror);

/*
 * Sends a request made of `head`, which names mirror->key and mirror->stamp, and `tail`. Starts
 * the engine and refreshes the cache as needed, and tries again if the engine dies.
 *
 * If the status is not STATUS_SUCCESS the caller does the work itself. Under facevec.device = gpu
 * or cpu that is only ever STATUS_TOO_LARGE: other failures raise an error.
 */
extern Reply mirror_call(Mirror *mirror, Operation operation, const void *head, size_t head_length,
                         const void *tail, size_t tail_length);

/*
 * The same for one OP_SEARCH of message.head.cache_count mirrors. It supplies message.caches, and
 * its reply never lists a stale cache.
 */
extern Reply mirror_search(Mirror *const *mirrors, SearchMessage message);

/* Has the engine start on a mirror_search() that will follow: see link_send_early(). */
extern void mirror_search_early(Mirror *const *mirrors, SearchMessage message);

/* Loads or refreshes the cache. Raises an error if that fails, under any facevec.device. */
extern void mirror_prewarm(Mirror *mirror);

/*
 * Removes what VACUUM has removed from all caches of the heap. Call it for every heap of every
 * search, by whatever route, before mirror_init(). It takes two hash lookups unless there is
 * something to remove. It starts no engine, loads no cache, and ignores the engine's failures.
 */
extern void mirror_erase(Relation heap);

#endif
