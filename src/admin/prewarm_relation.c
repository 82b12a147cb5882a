#include "postgres.h"

#include "miscadmin.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "admin/prewarm_relation.h"
#include "heap/rows.h"
#include "link/wait.h"
#include "mirror/upkeep.h"
#include "privacy.h"
#include "search/route.h"
#include "target/arguments.h"
#include "target/target.h"

/* The engine encodes layers fastest while nobody asks it anything, so this asks seldom. */
#define POLL_MS 10

static bool
awaits_layers(Relation table)
{
	ListedCaches caches;
	bool awaits = false;

	if (!upkeep_list(MyDatabaseId, RelationGetRelid(table), &caches))
		return false;
	for (size_t i = 0; i < caches.count; i++)
		awaits |= caches.items[i].awaits_layers;
	pfree(caches.items);
	return awaits;
}

uint64
prewarm_relation(Oid relation, const char *column)
{
	Target *target = target_open(relation, column, false);
	ScanSpec *spec = &target->spec;
	uint64 pages = 0;
	int cacheable = 0;

	if (!engine_is_allowed())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("cannot load a cache while facevec.device is off"));
	target_prepare_caches(target, GetActiveSnapshot());

	for (int i = 0; i < spec->heap_count; i++)
		cacheable += mirror_supports(spec->heaps[i].table);
	if (cacheable == 0 && (spec->open_query || spec->heap_count > 0))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
		        errmsg("relation \"%s\" cannot be cached", RelationGetRelationName(spec->relation)),
		        errdetail("Only permanent tables and materialized views have a cache."),
		        errhint("It can be searched all the same."));

	bool hides_rows = check_enable_rls(relation, InvalidOid, true) == RLS_ENABLED;

	if (hides_rows && !spec->dims_declared)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("cannot prewarm \"%s\" under row-level security",
		           RelationGetRelationName(spec->relation)),
			errdetail(
				"Column \"%s\" declares no dimensions, so they would be read from rows that may be hidden.",
				spec_column_name(spec)),
			errhint("Prewarm as the table's owner."));
	spec->open_query = NULL;
	if (rows_find_dims(spec))
		for (int i = 0; i < spec->heap_count; i++)
		{
			Mirror *mirror = route_mirror(spec, i, WHATEVER_THE_SIZE);

			if (!mirror)
				continue;
			mirror_prewarm(mirror);
			pages += mirror->pages_refreshed;
			while (awaits_layers(mirror->table))
				pause_for(WAIT_FOR_LOAD, POLL_MS);
		}
	target_close(target);
	return hides_rows ? 0 : pages;
}

SQL_FUNCTION(facevec_prewarm)
{
	PG_RETURN_INT64(prewarm_relation(relation_argument(fcinfo, 0), text_argument(fcinfo, 1)));
}
