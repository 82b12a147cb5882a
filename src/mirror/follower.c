/*
 * The engine's worker also follows the WAL, so that searches find little of it unread, and starts
 * upkeep where it is due. It sends the engine no request, since it must notice if the engine hangs.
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

/* A removed face must be gone in ten seconds, and starting a worker may take several tries. */
#define UPKEEP_INTERVAL_MS 2000

typedef struct Upkeep
{
	Oid database;
	BackgroundWorkerHandle *worker;
} Upkeep;

PGDLLEXPORT void facevec_engine_worker_main(Datum unused);

static List *running_upkeep;
static List *wanting_rebuilds; /* OIDs of databases */

static bool
upkeep_is_running(Oid database)
{
	bool is_running = false;
	ListCell *cell;
	pid_t pid;

	foreach(cell, running_upkeep)
	{
		Upkeep *upkeep = lfirst(cell);

		if (GetBackgroundWorkerPid(upkeep->worker, &pid) != BGWH_STOPPED)
			is_running |= upkeep->database == database;
		else
		{
			pfree(upkeep->worker);
			pfree(upkeep);
			running_upkeep = foreach_delete_current(running_upkeep, cell);
		}
	}
	return is_running;
}

static bool
start_upkeep(Oid database)
{
	BackgroundWorker worker = describe_worker("facevec upkeep", "facevec_upkeep_main", true);
	Upkeep upkeep = {database};

	worker.bgw_main_arg = ObjectIdGetDatum(database);
	if (!RegisterDynamicBackgroundWorker(&worker, &upkeep.worker))
		return false;
	running_upkeep = lappend(running_upkeep, memcpy(palloc(sizeof upkeep), &upkeep, sizeof upkeep));
	return true;
}

/* Returns false if some database got no worker. */
static bool
start_upkeep_where_due(void)
{
	List *databases = list_concat_unique_oid(changes_databases_due(), wanting_rebuilds);
	bool all_started = true;
	ListCell *cell;

	foreach(cell, databases)
		if (!upkeep_is_running(lfirst_oid(cell)))
			all_started &= start_upkeep(lfirst_oid(cell));
	list_free(databases);
	list_free(wanting_rebuilds);
	wanting_rebuilds = NIL;
	return all_started;
}

static void
schedule_upkeep(TimestampTz now)
{
	/* Parallel queries fill the slots for moments, which is not worth a line. */
	const int refusals_to_log = 5000 / IDLE_INTERVAL_MS;
	static TimestampTz last_try;
	static int refusals;
	int interval = refusals > 0 ? IDLE_INTERVAL_MS : UPKEEP_INTERVAL_MS;

	if (now >= last_try && !TimestampDifferenceExceeds(last_try, now, interval))
		return;
	last_try = now;
	refusals = start_upkeep_where_due() ? 0 : Min(refusals, refusals_to_log) + 1;
	if (refusals == refusals_to_log)
		ereport(LOG, errmsg("facevec has no background worker slot for the upkeep of its caches"),
		        errdetail("Until it has, a removed face stays cached until its table is searched."),
		        errhint("Raise max_worker_processes."));
}

/* The wait grows again while the WAL stands still. */
static int
follow(void)
{
	static uint64 last_position;
	static int wait_ms = BUSY_INTERVAL_MS;
	uint64 position = changes_catch_up();

	wait_ms = position != last_position ? BUSY_INTERVAL_MS : Min(wait_ms + 1, IDLE_INTERVAL_MS);
	last_position = position;
	schedule_upkeep(GetCurrentTimestamp());
	return wait_ms;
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
