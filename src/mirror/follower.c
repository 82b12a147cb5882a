/*
 * The engine's worker also follows the WAL, so that searches find little of it unread, and starts
 * upkeep where it is due. It waits for no reply from the engine, since it must notice if the engine
 * hangs.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "link/worker.h"
#include "mirror/changes.h"
#include "mirror/statistics.h"

/* At 50 MB of WAL a second, a search then finds at most 100 kB unread. */
#define BUSY_INTERVAL_MS 2
#define IDLE_INTERVAL_MS 100

/* A removed face must be gone in ten seconds: the sum of these two, and some to spare. */
#define UPKEEP_INTERVAL_MS 2000
#define LONGEST_WAIT_FOR_SLOT_MS 5000

/*
 * Databases take turns, or they would leave no slot to parallel queries. A worker that is still
 * busy after so long is loading, and nobody waits for it. Nor does any wait beyond one interval.
 */
#define MOST_NEW_WORKERS 2
#define NEW_WORKER_MS 200

typedef struct Upkeep
{
	Oid database;
	BackgroundWorkerHandle *worker; /* NULL while it waits for a slot */
	TimestampTz due;
	TimestampTz started;
	List *watches; /* as they were then */
} Upkeep;

PGDLLEXPORT void facevec_engine_worker_main(Datum unused);

static List *upkeeps;
static List *wanting_rebuilds; /* OIDs of databases */

static bool
has_upkeep(Oid database)
{
	ListCell *cell;

	foreach(cell, upkeeps)
		if (((Upkeep *) lfirst(cell))->database == database)
			return true;
	return false;
}

static void
plan_upkeep(TimestampTz now)
{
	List *databases = list_concat_unique_oid(changes_databases_due(), wanting_rebuilds);
	ListCell *cell;

	foreach(cell, databases)
	{
		if (has_upkeep(lfirst_oid(cell)))
			continue;

		Upkeep *upkeep = palloc(sizeof *upkeep);

		*upkeep = (Upkeep){lfirst_oid(cell), NULL, now, 0, changes_watches(lfirst_oid(cell))};
		upkeeps = lappend(upkeeps, upkeep);
	}
	list_free(databases);
	list_free(wanting_rebuilds);
	wanting_rebuilds = NIL;
}

/* With no worker to refresh them, caches that no search has refreshed either must go. */
static void
evict_instead(const Upkeep *upkeep)
{
	static bool is_logged = false;
	ListCell *cell;

	if (!is_logged)
		ereport(LOG, errmsg("facevec has no background worker slot for the upkeep of its caches"),
		        errdetail("A cache that holds a removed face is freed instead."),
		        errhint("Raise max_worker_processes."));
	is_logged = true;
	foreach(cell, upkeep->watches)
	{
		const Watch *watch = lfirst(cell);
		CacheFilter filter = {upkeep->database, watch->table, .below_stamp = watch->last_removal};

		if (!watch->is_catalog && watch->upkeep_due != 0 && watch->last_removal > watch->erased)
			link_tell(SERVICE_ENGINE, OP_EVICT, &filter, sizeof filter);
	}
}

static int
count_new_workers(TimestampTz now)
{
	ListCell *cell;
	int count = 0;

	foreach(cell, upkeeps)
	{
		const Upkeep *upkeep = lfirst(cell);

		if (upkeep->worker && !TimestampDifferenceExceeds(upkeep->started, now, NEW_WORKER_MS))
			count++;
	}
	return count;
}

/* Returns false once it is over. */
static bool
advance(Upkeep *upkeep, TimestampTz now)
{
	BackgroundWorker worker = describe_worker("facevec upkeep", "facevec_upkeep_main", true);
	pid_t pid;

	if (upkeep->worker)
		return GetBackgroundWorkerPid(upkeep->worker, &pid) != BGWH_STOPPED;
	if (count_new_workers(now) >= MOST_NEW_WORKERS &&
	    !TimestampDifferenceExceeds(upkeep->due, now, UPKEEP_INTERVAL_MS))
		return true;
	upkeep->started = now;
	worker.bgw_main_arg = ObjectIdGetDatum(upkeep->database);
	if (RegisterDynamicBackgroundWorker(&worker, &upkeep->worker) ||
	    !TimestampDifferenceExceeds(upkeep->due, now, LONGEST_WAIT_FOR_SLOT_MS))
		return true;
	evict_instead(upkeep);
	return false;
}

static void
schedule_upkeep(TimestampTz now)
{
	static TimestampTz last_planned;
	ListCell *cell;

	if (now < last_planned || TimestampDifferenceExceeds(last_planned, now, UPKEEP_INTERVAL_MS))
	{
		plan_upkeep(now);
		last_planned = now;
	}
	foreach(cell, upkeeps)
	{
		Upkeep *upkeep = lfirst(cell);

		if (advance(upkeep, now))
			continue;
		if (upkeep->worker)
			pfree(upkeep->worker);
		list_free_deep(upkeep->watches);
		pfree(upkeep);
		upkeeps = foreach_delete_current(upkeeps, cell);
	}
}

/* The wait grows again while the WAL stands still. */
static int
follow(void)
{
	static uint64 last_position;
	static int wait_ms = BUSY_INTERVAL_MS;
	uint64 position = changes_catch_up();
	TimestampTz now = GetCurrentTimestamp();

	wait_ms = position != last_position ? BUSY_INTERVAL_MS : Min(wait_ms + 1, IDLE_INTERVAL_MS);
	last_position = position;
	schedule_upkeep(now);
	return count_new_workers(now) > 0 ? BUSY_INTERVAL_MS : wait_ms;
}

static void
hear(const ServiceEvent *event)
{
	if (event->kind == EVENT_WANTS_REBUILD)
		wanting_rebuilds = list_append_unique_oid(wanting_rebuilds, event->database);
	if (event->kind != EVENT_EVICTED || !OidIsValid(event->database))
		return;
	if (statistics_count_eviction((ColumnId){event->database, event->table, event->column}))
		ereport(LOG,
		        errmsg("facevec evicted the cache of column %u of relation %u in database %u for "
		               "lack of memory",
		               event->column, event->table, event->database),
		        errhint("Raise facevec.gpu_memory_limit or facevec.cpu_memory_limit."));
}

static void
stop_following(int code, Datum unused)
{
	changes_set_followed(false);
}

static void
start_following(void)
{
	changes_set_followed(true);
	before_shmem_exit(stop_following, 0);
}

void
facevec_engine_worker_main(Datum unused)
{
	worker_run(SERVICE_ENGINE, &(WorkerDuties){start_following, follow, hear});
}
