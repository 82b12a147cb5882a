#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/pgstat_internal.h"
#include "utils/rel.h"

#include "link/retry.h"
#include "mirror/compat.h"
#include "mirror/flush.h"
#include "mirror/mirror.h"
#include "mirror/refresh.h"
#include "mirror/upkeep.h"

/* A load that is going on sends a put every few milliseconds. */
#define ABANDONED_LOAD_SECONDS 1.0

bool
upkeep_list(Oid database, Oid table, ListedCaches *caches)
{
	CacheFilter filter = {database, table};
	Reply reply = link_ask(SERVICE_ENGINE, false, OP_CACHES, &filter, sizeof filter);

	if (reply.status != STATUS_SUCCESS)
		return false;
	caches->items = memcpy(palloc(reply.length), reply.body, reply.length);
	caches->count = reply.length / sizeof(CacheInfo);
	return true;
}

void
upkeep_evict(const CacheInfo *cache)
{
	const CacheKey *key = &cache->key;
	CacheFilter filter = {key->database, key->table, key->column,
	                      .below_stamp = cache->state.stamp + 1};

	(void) link_ask(SERVICE_ENGINE, false, OP_EVICT, &filter, sizeof filter);
}

typedef struct Refresh
{
	Mirror mirror;
	CacheState state;
} Refresh;

static Reply
refresh(void *argument)
{
	Refresh *job = argument;
	CacheState guess = job->state;

	job->state = (CacheState){0};
	return refresh_cache(&job->mirror, &guess, NULL);
}

bool
upkeep_refresh(Relation table, const CacheInfo *cache, uint64 stamp)
{
	Refresh job = {.state = cache->state};

	if (!column_of_key(&job.mirror, table, &cache->key) ||
	    !tags_are_current(table, cache->state.tags))
	{
		upkeep_evict(cache);
		return true;
	}
	if (stamp == 0)
		return true;
	job.mirror.stamp = stamp;

	Reply reply = link_run(SERVICE_ENGINE, false, refresh, &job);

	link_scrub(SERVICE_ENGINE);
	return reply.status == STATUS_SUCCESS;
}

/* Read past the transaction's snapshot of the statistics. 0 if there was none. */
static TimestampTz
last_vacuum(Relation heap)
{
	PgStat_EntryRef *entry = pgstat_get_entry_ref(PGSTAT_KIND_RELATION, MyDatabaseId,
	                                              RelationGetRelid(heap), false, NULL);

	if (!entry)
		return 0;
	(void) pgstat_lock_entry_shared(entry, false);

	TimestampTz time = last_vacuum_of(&((PgStatShared_Relation *) entry->shared_stats)->stats);

	pgstat_unlock_entry(entry);
	return time;
}

/* Returns false if a cache is still being loaded, and so may yet hold a removed face. */
static bool
erase_from_caches(Relation heap, const Watch *watch)
{
	ListedCaches caches = {0};
	bool is_done = true;

	(void) upkeep_list(MyDatabaseId, RelationGetRelid(heap), &caches);
	for (const CacheInfo *cache = caches.items; cache < caches.items + caches.count; cache++)
	{
		if (cache->state.stamp >= watch->last_removal)
			continue;
		if (cache->state.stamp > 0)
			is_done &= upkeep_refresh(heap, cache, watch->last_removal);
		else if (cache->idle_seconds > ABANDONED_LOAD_SECONDS)
			upkeep_evict(cache);
		else
			is_done = false;
	}
	return is_done;
}

/*
 * VACUUM has no commit that would flush its WAL, and flushing for every search would wait for the
 * disk. So the statistics say when to look. A standby has none, but needs no flush.
 */
void
mirror_erase(Relation heap)
{
	StorageId storage = storage_of_relation(heap);
	bool has_statistics = pgstat_track_counts && !RecoveryInProgress();
	Watch watch;

	if (!mirror_supports(heap) || !changes_find(storage, &watch))
		return;

	TimestampTz vacuum = has_statistics ? last_vacuum(heap) : 0;

	if (has_statistics && vacuum == watch.erased_vacuum)
		return;
	flush_all_wal();
	(void) changes_catch_up();
	if (!changes_find(storage, &watch))
		return;
	if (watch.last_removal > watch.erased ? !erase_from_caches(heap, &watch) : !has_statistics)
		return;

	Watch *shared = changes_lock(storage);

	if (!shared)
		return;
	shared->erased = watch.last_removal;
	shared->erased_vacuum = vacuum;
	changes_unlock(shared);
}
