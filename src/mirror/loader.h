/* Turns heap pages into a put. */
#ifndef FACEVEC_MIRROR_LOADER_H
#define FACEVEC_MIRROR_LOADER_H

#include "storage/buf.h"
#include "utils/snapshot.h"

#include "heap/toast.h"
#include "link/put.h"
#include "mirror/column.h"

typedef struct Loader
{
	Mirror *mirror;
	PutWriter put;
	BufferAccessStrategy strategy; /* NULL unless the caller sets one */

	TagId tags[MAX_TAGS];
	MemoryContext caller;
	BlockNumber table_blocks; /* when last looked at */
	SnapshotData not_dead;
	ToastReader toast;
	uint64 pages; /* whose rows it has put */
} Loader;

/* The put follows a request of `head_bytes`. Until loader_end(), memory comes from its context. */
extern void loader_begin(Loader *loader, Mirror *mirror, size_t head_bytes);
extern void loader_end(Loader *loader);

/*
 * Has rows carry the cache's tags. If the table no longer has one of them, it frees the cache and
 * returns false.
 */
extern bool loader_use_tags(Loader *loader, const CacheState *state);

/* Adds the block unless `cached` shows it unchanged. That is all zero if it is not known. */
extern void loader_add(Loader *loader, BlockNumber block, BlockState cached);

#endif
