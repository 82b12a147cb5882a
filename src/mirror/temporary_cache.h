/* A cache of values that belong to no table, for one call. It is freed after an error too. */
#ifndef FACEVEC_MIRROR_TEMPORARY_CACHE_H
#define FACEVEC_MIRROR_TEMPORARY_CACHE_H

#include "storage/fd.h"
#include "storage/off.h"

#include "link/client.h"

/* The values are numbered from 0, and dealt into blocks of this many. */
#define TEMPORARY_BLOCK_ROWS 32

/* Writes the value of that number. It is asked again if the cache has to be loaded again. */
typedef void (*ValueReader)(void *source, uint32 number, void *value);

typedef struct TemporaryCache
{
	CacheKey key; /* a request names these two */
	uint64 stamp;

	uint32 count;
	ValueReader read;
	void *source;
	File witness;
	bool loaded;
} TemporaryCache;

/* The placement follows facevec.device. */
extern TemporaryCache temporary_cache_open(Shape shape, uint32 count, ValueReader read,
                                           void *source);
extern void temporary_cache_close(TemporaryCache *cache);

/* Loads the cache as needed, and fails as mirror_call() does. Errors name `subject`. */
extern Reply temporary_cache_call(TemporaryCache *cache, const char *subject, Operation operation,
                                  const void *request, size_t length);

static inline uint32
temporary_row_number(RowId row)
{
	return row_block(row) * TEMPORARY_BLOCK_ROWS + (OffsetNumber) row - FirstOffsetNumber;
}

#endif
