/* Stands in for an audit extension: names every table whose privileges the executor checks. */
#include "postgres.h"

#include "executor/executor.h"
#include "fmgr.h"
#include "utils/lsyscache.h"

PG_MODULE_MAGIC;

static bool
#if PG_VERSION_NUM >= 160000
name_tables(List *entries, List *privileges, bool raise)
#else
name_tables(List *entries, bool raise)
#endif
{
	ListCell *cell;

	foreach(cell, entries)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION)
			elog(NOTICE, "audited %s", get_rel_name(entry->relid));
	}
	return true;
}

void
_PG_init(void)
{
	ExecutorCheckPerms_hook = name_tables;
}
