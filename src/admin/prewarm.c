/*
 * A worker can connect to one database only, and an error ends it. So a launcher runs one worker
 * for each entry of the list, in turn, and a bad entry does not keep the others from loading.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/varlena.h"

#include "admin/prewarm.h"
#include "admin/prewarm_relation.h"
#include "link/worker.h"
#include "settings.h"

#define WORKER_TYPE "facevec prewarm"

PGDLLEXPORT void facevec_prewarm_launcher(Datum unused);
PGDLLEXPORT void facevec_prewarm_entry(Datum entry_number);

/* The setting, split at the commas that are outside double quotes. */
static List *
listed_entries(void)
{
	List *entries = NIL;
	bool quoted = false;

	for (const char *start = prewarm_tables_setting, *at = start; *start; at++)
	{
		quoted ^= *at == '"';
		if (*at == '\0' || (*at == ',' && !quoted))
		{
			entries = lappend(entries, pnstrdup(start, at - start));
			start = *at ? at + 1 : at;
		}
	}
	return entries;
}

void
prewarm_at_server_start(void)
{
	if (process_shared_preload_libraries_in_progress && *prewarm_tables_setting)
	{
		BackgroundWorker launcher = describe_worker(WORKER_TYPE, "facevec_prewarm_launcher", true);

		RegisterBackgroundWorker(&launcher);
	}
}

void
facevec_prewarm_launcher(Datum unused)
{
	int count = list_length(listed_entries());

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	/* Without a backend's state, no notice of a worker's end would wake this process. */
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	for (int entry = 0; entry < count; entry++)
	{
		BackgroundWorker worker = describe_worker(WORKER_TYPE, "facevec_prewarm_entry", true);
		BackgroundWorkerHandle *handle;

		worker.bgw_main_arg = Int32GetDatum(entry);
		worker.bgw_notify_pid = MyProcPid;
		if (!RegisterDynamicBackgroundWorker(&worker, &handle))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
			        errmsg("no background worker slot is free for prewarming"),
			        errhint("Raise max_worker_processes."));
		WaitForBackgroundWorkerShutdown(handle);
	}
}

/* The table's owner decides what its name stands for, so this has no more rights than they do. */
static void
prewarm_as_owner(RangeVar *name, const char *column)
{
	if (!OidIsValid(get_extension_oid("facevec", true)))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
		        errmsg("cannot prewarm \"%s\": its database lacks the extension facevec",
		               name->relname));

	Relation table = relation_openrv(name, AccessShareLock);

	SetUserIdAndSecContext(table->rd_rel->relowner, SECURITY_RESTRICTED_OPERATION);
	(void) prewarm_relation(RelationGetRelid(table), column);
	SetUserIdAndSecContext(GetSessionUserId(), 0);
	relation_close(table, NoLock);
}

void
facevec_prewarm_entry(Datum entry_number)
{
	List *entries = listed_entries();
	List *names;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	if (DatumGetInt32(entry_number) >= list_length(entries)) /* a reload shortened the list */
		return;

	char *entry = list_nth(entries, DatumGetInt32(entry_number));

	if (!SplitIdentifierString(pstrdup(entry), '.', &names) || list_length(names) < 3 ||
	    list_length(names) > 4)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("invalid entry \"%s\" in facevec.prewarm_tables", entry),
		        errhint("Write database.schema.table or database.schema.table.column."));

	char *table = quote_qualified_identifier(lsecond(names), lthird(names));

	BackgroundWorkerInitializeConnection(linitial(names), NULL, 0);
	/* The database's own settings may be anyone's. */
	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_SUSET, PGC_S_OVERRIDE);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_report_activity(STATE_RUNNING, entry);
	prewarm_as_owner(makeRangeVar(lsecond(names), lthird(names), -1),
	                 list_length(names) == 4 ? lfourth(names) : NULL);
	PopActiveSnapshot();
	CommitTransactionCommand();
	ereport(LOG, errmsg("facevec prewarmed %s", table));
}
