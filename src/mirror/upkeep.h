/* Refreshes caches that nobody is searching, so that removed faces leave them. */
#ifndef FACEVEC_MIRROR_UPKEEP_H
#define FACEVEC_MIRROR_UPKEEP_H

#include "utils/relcache.h"

#include "common/engine_protocol.h"

typedef struct ListedCaches
{
	CacheInfo *items;
	size_t count;
} ListedCaches;

/* InvalidOid stands for all tables. False if the engine is not running, or fails. */
extern bool upkeep_list(Oid database, Oid table, ListedCaches *caches);

/* Frees the cache, unless it has been refreshed since it was listed. */
extern void upkeep_evict(const CacheInfo *cache);

/* Frees a cache of the table if one of its columns is gone, or else brings it up to the stamp. */
extern bool upkeep_refresh(Relation table, const CacheInfo *cache, uint64 stamp);

#endif
