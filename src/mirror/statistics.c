#include "postgres.h"

#include "catalog/pg_class.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "link/shared_memory.h"
#include "mirror/statistics.h"

/* What happens again and again is logged once, and then only after this long without it. */
#define QUIET_BEFORE_LOGGING_AGAIN_MS 60000

/* One new column in so many pays for looking through all of them for dropped ones. */
#define NEW_COLUMNS_PER_CLEARING 256

static void
set_up(void *memory)
{
	*(SharedTable *) memory = shared_table_create(sizeof(ColumnId), sizeof(ColumnStatistics));
}

static dshash_table *
columns(void)
{
	static dshash_table *table;

	if (!table)
		table = shared_table_attach(
			*(SharedTable *) shared_part(SHARED_STATISTICS, sizeof(SharedTable), set_up),
			sizeof(ColumnId), sizeof(ColumnStatistics));
	return table;
}

static ColumnStatistics *
lock_column(ColumnId column)
{
	bool found;
	ColumnStatistics *entry = dshash_find_or_insert(columns(), &column, &found);

	if (!found)
		*entry = (ColumnStatistics){.column = column, .since = GetCurrentTimestamp()};
	return entry;
}

void
statistics_count_search(Oid relation, AttrNumber attnum, SearchPath path, double milliseconds)
{
	if (get_rel_persistence(relation) == RELPERSISTENCE_TEMP)
		return;

	ColumnStatistics *entry = lock_column((ColumnId){MyDatabaseId, relation, attnum});

	bool is_first = entry->searches[path]++ == 0;

	entry->milliseconds += milliseconds;
	entry->is_falling_back &= path < PATH_CPU;
	dshash_release_lock(columns(), entry);
	if (is_first && pg_prng_uint32(&pg_global_prng_state) % NEW_COLUMNS_PER_CLEARING == 0)
		statistics_forget_dropped();
}

void
statistics_count_fallback(Oid relation, AttrNumber attnum, const char *reason)
{
	TimestampTz now = GetCurrentTimestamp();
	ColumnStatistics *entry = lock_column((ColumnId){MyDatabaseId, relation, attnum});
	bool is_news =
		!entry->is_falling_back &&
		TimestampDifferenceExceeds(entry->last_fallback, now, QUIET_BEFORE_LOGGING_AGAIN_MS);

	entry->fallbacks++;
	entry->last_fallback = now;
	entry->is_falling_back |= is_news;
	strlcpy(entry->fallback_reason, reason, sizeof entry->fallback_reason);
	dshash_release_lock(columns(), entry);
	if (is_news)
		ereport(LOG_SERVER_ONLY,
		        errmsg("facevec searches \"%s\" without the engine: %s", get_rel_name(relation),
		               reason),
		        errhidestmt(true), errhidecontext(true));
}

void
statistics_count_refresh(ColumnId column, uint64 loads, uint64 pages)
{
	ColumnStatistics *entry = lock_column(column);

	entry->loads += loads;
	entry->pages_refreshed += pages;
	dshash_release_lock(columns(), entry);
}

bool
statistics_count_eviction(ColumnId column)
{
	TimestampTz now = GetCurrentTimestamp();
	ColumnStatistics *entry = lock_column(column);
	bool is_news =
		TimestampDifferenceExceeds(entry->last_eviction, now, QUIET_BEFORE_LOGGING_AGAIN_MS);

	entry->evictions++;
	entry->last_eviction = now;
	dshash_release_lock(columns(), entry);
	return is_news;
}

List *
statistics_list(void)
{
	List *copies = NIL;
	dshash_seq_status scan;

	dshash_seq_init(&scan, columns(), false);
	for (const ColumnStatistics *entry; (entry = dshash_seq_next(&scan));)
		copies = lappend(copies, memcpy(palloc(sizeof *entry), entry, sizeof *entry));
	dshash_seq_term(&scan);
	return copies;
}

static bool
is_dropped(ColumnId column)
{
	if (column.database != MyDatabaseId)
		return !SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(column.database));
	/* The transaction that is making a table holds its lock, and nobody else sees it yet. */
	if (get_attname(column.relation, column.attnum, true) ||
	    !ConditionalLockRelationOid(column.relation, AccessShareLock))
		return false;
	UnlockRelationOid(column.relation, AccessShareLock);
	return !get_attname(column.relation, column.attnum, true);
}

void
statistics_forget_dropped(void)
{
	List *all = statistics_list();
	ListCell *cell;

	foreach(cell, all)
	{
		const ColumnStatistics *entry = lfirst(cell);

		if (is_dropped(entry->column))
			dshash_delete_key(columns(), &entry->column);
	}
	list_free_deep(all);
}

void
statistics_reset(void)
{
	dshash_seq_status scan;

	dshash_seq_init(&scan, columns(), true);
	while (dshash_seq_next(&scan))
		dshash_delete_current(&scan);
	dshash_seq_term(&scan);
}
