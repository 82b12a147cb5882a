/* The caches, and how they are found, freed and evicted. */
#ifndef FACEVEC_ENGINE_CACHE_CACHE_H
#define FACEVEC_ENGINE_CACHE_CACHE_H

#include "engine/codec/codebook.h"
#include "engine/cache/rowmap.h"
#include "engine/cache/store.h"

typedef struct Cache
{
	CacheKey key;
	uint64_t stamp;
	TagId tags[MAX_TAGS]; /* in the order of their planes; 0 after the last */
	Store store;
	RowMap map;

	Codebook codebook;    /* has no centre until the first rows arrive */
	size_t rows_reviewed; /* the cache's size when the codebook was last compared with it */
	int64_t changes;      /* rows added or removed since */

	/* The mirror's business. */
	struct Cache **lease; /* the holder's pointer to this cache, cleared if it is freed */
	uint32_t table_blocks;
	uint32_t committed_blocks;
	void *notes;
	size_t notes_length;
	char witnesses[2][WITNESS_PATH_BYTES];

	double refused_until; /* it proved too large; do not load it again for every search */
	double last_used;
	uint64_t searches;
} Cache;

typedef struct CacheList
{
	Cache **items;
	size_t count;
} CacheList;

/* Freeing a cache moves those after it. */
extern CacheList all_caches(void);

extern bool is_valid_key(const CacheKey *key);

/* Finds by everything in the key but the version. */
extern Cache *cache_find(const CacheKey *key);
extern Cache *cache_create(const CacheKey *key);

/* NULL unless a cache of this very version has reached the stamp. Counts as a use. */
extern Cache *cache_fresh(const CacheKey *key, uint64_t stamp);

/* Frees the rows, so that the mirror loads them again. The codebook stays. */
extern void cache_empty(Cache *cache);
extern void cache_free(Cache *cache);

extern CacheInfo cache_info(const Cache *cache);

/* Frees the caches whose tables are gone. */
extern void caches_reap(void);

#endif
