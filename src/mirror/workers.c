/* The short-lived background workers: upkeep of one database's caches, and loaders. */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "link/retry.h"
#include "mirror/changes.h"
#include "mirror/sweep.h"
#include "mirror/upkeep.h"

/* A backend makes its watch before its cache, and must have time to. */
#define WATCH_WITHOUT_CACHE_MS 60000

/* A removed face must be gone in ten seconds, but a short DDL statement should cost no reload. */
#define LONGEST_WAIT_FOR_TABLES_MS 4000
#define LOCK_RETRY_MS 20

PGDLLEXPORT void facevec_loader_main(Datum unused);
PGDLLEXPORT void facevec_upkeep_main(Datum database);

static void
take_signals(void)
{
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
}

static void
connect_to(Oid database)
{
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	/* The database's owner may have chosen a level that waits for a safe snapshot. */
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
}

static void
begin_transaction(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_report_activity(STATE_RUNNING, MyBgworkerEntry->bgw_type);
}

static void
end_transaction(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
}

/*
 * Returns false if another transaction has the table to itself: its changes to the table's
 * definition may yet be rolled back. Otherwise *table is the table, or NULL if it is gone.
 */
static bool
open_unless_locked(Oid id, Relation *table)
{
	if (!ConditionalLockRelationOid(id, AccessShareLock))
		return false;
	*table = try_relation_open(id, NoLock);
	return true;
}

typedef struct OrderedSweep
{
	Mirror mirror;
	SweepPart part;
} OrderedSweep;

static Reply
sweep_as_ordered(void *argument)
{
	OrderedSweep *sweep = argument;

	return sweep_table(&sweep->mirror, sweep->part);
}

static void
follow_order(SweepOrder order)
{
	OrderedSweep sweep = {.part = order.part};
	Relation table = NULL;

	begin_transaction();
	if (open_unless_locked(order.key.table, &table) && table &&
	    column_of_key(&sweep.mirror, table, &order.key))
		(void) link_run(SERVICE_ENGINE, false, sweep_as_ordered, &sweep);
	if (table)
		relation_close(table, NoLock);
	end_transaction();
}

void
facevec_loader_main(Datum unused)
{
	SweepOrder order;

	memcpy(&order, MyBgworkerEntry->bgw_extra, sizeof order);
	take_signals();
	connect_to(order.key.database);
	follow_order(order);
}

static bool
is_cache_of(const CacheInfo *cache, const Watch *watch)
{
	StorageId storage = key_storage(&cache->key);

	return memcmp(&storage, &watch->storage, sizeof storage) == 0;
}

/* The stamp that upkeep should bring the cache to; 0 if it needs none. */
static uint64
stamp_due(const CacheInfo *cache)
{
	Watch watch;

	if (!changes_find(key_storage(&cache->key), &watch) || watch.upkeep_due == 0)
		return 0;
	return cache->state.stamp < watch.stamp ? watch.stamp : 0;
}

static bool
holds_removed_face(const CacheInfo *cache)
{
	Watch watch;

	return changes_find(key_storage(&cache->key), &watch) &&
	       cache->state.stamp < watch.last_removal;
}

/* Returns false if it must be tried again. */
static bool
keep_cache(const CacheInfo *cache, uint64 stamp)
{
	static int waited_ms = 0;
	Relation table = NULL;
	bool is_done;

	begin_transaction();
	while (!(is_done = open_unless_locked(cache->key.table, &table)) && holds_removed_face(cache))
	{
		if (waited_ms >= LONGEST_WAIT_FOR_TABLES_MS)
		{
			upkeep_evict(cache);
			break;
		}
		pg_usleep(LOCK_RETRY_MS * 1000L);
		waited_ms += LOCK_RETRY_MS;
		CHECK_FOR_INTERRUPTS();
	}
	if (is_done && !table)
		upkeep_evict(cache);
	else if (is_done)
		is_done = upkeep_refresh(table, cache, stamp);
	if (table)
		relation_close(table, NoLock);
	end_transaction();
	return is_done;
}

static bool
keep_caches(Oid database, ListedCaches caches, bool check_columns)
{
	bool is_done = true;

	for (const CacheInfo *cache = caches.items; cache < caches.items + caches.count; cache++)
	{
		uint64 stamp = stamp_due(cache);

		if (stamp == 0 && !check_columns)
			continue;
		/* Mostly searches have done the work, and connecting would cost more than all the rest. */
		if (!OidIsValid(MyDatabaseId))
			connect_to(database);
		is_done &= keep_cache(cache, stamp);
	}
	if (check_columns && OidIsValid(MyDatabaseId))
	{
		begin_transaction();
		watch_catalog();
		end_transaction();
	}
	return is_done;
}

static void
settle_watch(const Watch *copy, ListedCaches caches, TimestampTz listed)
{
	bool is_needed = copy->is_catalog && caches.count > 0;

	for (size_t i = 0; i < caches.count && !is_needed; i++)
		is_needed = is_cache_of(&caches.items[i], copy);
	if (!is_needed && TimestampDifferenceExceeds(copy->renewed, listed, WATCH_WITHOUT_CACHE_MS))
		changes_forget(copy);

	Watch *watch = changes_lock(copy->storage);

	if (!watch)
		return;
	if (copy->upkeep_due != 0)
		watch->backlog -= Min(watch->backlog, copy->backlog);
	if (watch->upkeep_due == copy->upkeep_due)
		watch->upkeep_due = 0;
	changes_unlock(watch);
}

/* A rebuild takes seconds, which other caches' erasure should not have to wait. */
static void
rebuild(const CacheKey *key)
{
	SweepOrder order = {*key, REBUILD};

	if (sweep_in_background(order))
		return;
	if (!OidIsValid(MyDatabaseId))
		connect_to(key->database);
	follow_order(order);
}

/* The watches are copied first, so that what falls due meanwhile stays due. */
void
facevec_upkeep_main(Datum database_id)
{
	Oid database = DatumGetObjectId(database_id);
	TimestampTz listed = GetCurrentTimestamp();
	bool check_columns = false;
	ListedCaches caches;
	ListCell *cell;

	take_signals();

	List *watches = changes_watches(database);

	if (!upkeep_list(database, InvalidOid, &caches))
		return;
	foreach(cell, watches)
	{
		const Watch *watch = lfirst(cell);

		check_columns |= watch->is_catalog && watch->upkeep_due != 0;
	}
	if (keep_caches(database, caches, check_columns))
		foreach(cell, watches)
			settle_watch(lfirst(cell), caches, listed);
	for (size_t i = 0; i < caches.count; i++)
		if (caches.items[i].wants_rebuild)
			rebuild(&caches.items[i].key);
}
