/* How requests to the engine name a cache and its rows. Uses no server header. */
#ifndef FACEVEC_COMMON_CACHE_KEY_H
#define FACEVEC_COMMON_CACHE_KEY_H

#include <stdint.h>

#include "common/value.h"

/* A HOT root. */
typedef uint64_t RowId;

static inline RowId
row_id(uint32_t block, uint16_t offset)
{
	return (RowId) block << 16 | offset;
}

static inline uint32_t
row_block(RowId row)
{
	return (uint32_t) (row >> 16);
}

/* A tag is a number that is kept beside each row, for conditions. The mirror names it; never 0. */
typedef uint64_t TagId;

#define MAX_TAGS 8

typedef enum Placement
{
	PLACE_AUTO, /* GPUs first, the rest on the CPU */
	PLACE_GPU,
	PLACE_CPU,
} Placement;

typedef struct CacheKey
{
	uint32_t database;
	uint32_t table;
	uint32_t column;
	Shape shape;
	uint32_t placement;  /* a Placement */
	uint32_t version[7]; /* the mirror's to fill; a sweep of another version frees the cache */
} CacheKey;

#endif
