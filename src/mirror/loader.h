/* Sends heap pages to the engine, under a lease. */
#ifndef FACEVEC_MIRROR_LOADER_H
#define FACEVEC_MIRROR_LOADER_H

#include "lib/stringinfo.h"
#include "storage/buf.h"
#include "utils/snapshot.h"

#include "mirror/mirror.h"
#include "heap/toast.h"

typedef struct Loader
{
	Mirror *mirror;
	ToastReader *toast;
	BufferAccessStrategy strategy; /* NULL unless the caller sets one */
	SnapshotData not_dead;
	uint64 pages_unchanged;

	/* The pending OP_PUT. Its values are already in the link's buffer. */
	PutRequest put;
	StringInfoData updates;
	StringInfoData roots;

	Reply failure; /* once a function has returned false */
} Loader;

extern void loader_init(Loader *loader, Mirror *mirror, ToastReader *toast);

/* Queues the block unless *state, which is what the cache has, is current. Updates *state. */
extern bool loader_update(Loader *loader, BlockNumber block, BlockState *state);

/* Sends what is queued. */
extern bool loader_flush(Loader *loader);

/* Fetches what the cache has for `count` blocks. */
extern bool loader_states(Loader *loader, BlockNumber first, uint32 count, BlockState *states);

#endif
