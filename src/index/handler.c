/*
 * The access method. An index stores nothing: it tells the planner that its column is searched, and
 * has the library loaded. The pages of one that version 1.0 made are never read.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/tableam.h"
#include "catalog/pg_amop.h"
#include "catalog/pg_opclass.h"
#include "commands/vacuum.h"
#include "nodes/execnodes.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "common/metric.h"
#include "privacy.h"

static void
check_definition(Relation table, IndexInfo *definition)
{
	/* An index marks a whole column, so a predicate or an expression would mean nothing. */
	if (definition->ii_Predicate != NIL)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("facevec indexes cannot be partial"),
			errhint(
				"Index the whole column: it takes no more space, and serves any WHERE clause."));
	if (definition->ii_Expressions != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("facevec indexes cannot be on expressions"),
		        errhint("Index the column itself, or a stored generated column."));
	if (table->rd_tableam != GetHeapamTableAmRoutine())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("facevec indexes need a heap table"),
		        errhint("face_topk searches any table without an index."));
}

/*
 * Reads no row. HOT chains that changed the column before now need no indcheckxmin: a scan measures
 * whichever version its snapshot sees.
 */
static IndexBuildResult *
build(Relation table, Relation index, IndexInfo *definition)
{
	IndexBuildResult *result = palloc0(sizeof(IndexBuildResult));

	check_definition(table, definition);
	result->heap_tuples = -1; /* leaves the table's statistics as they are */
	return result;
}

static void
build_empty(Relation index)
{
}

static bool
insert(Relation index, Datum *values, bool *nulls, ItemPointer tid, Relation table,
       IndexUniqueCheck unique_check, bool unchanged, IndexInfo *definition)
{
	return false;
}

static IndexBulkDeleteResult *
bulk_delete(IndexVacuumInfo *vacuum, IndexBulkDeleteResult *stats, IndexBulkDeleteCallback is_dead,
            void *state)
{
	return stats;
}

static IndexBulkDeleteResult *
vacuum_cleanup(IndexVacuumInfo *vacuum, IndexBulkDeleteResult *stats)
{
	return stats;
}

static bytea *
parse_options(Datum options, bool validate)
{
	if (validate)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("facevec indexes take no parameters"),
			errhint("Searches are exact, so there is nothing to tune. Leave out the WITH clause."));
	return NULL;
}

static bool
validate_class(Oid class)
{
	CatCList *members =
		SearchSysCacheList1(AMOPSTRATEGY, ObjectIdGetDatum(get_opclass_family(class)));
	bool valid = members->n_members > 0;

	for (int i = 0; i < members->n_members; i++)
	{
		Form_pg_amop member = (Form_pg_amop) GETSTRUCT(&members->members[i]->tuple);

		valid &= member->amoppurpose == AMOP_ORDER && get_op_rettype(member->amopopr) == FLOAT8OID;
	}
	ReleaseCatCacheList(members);
	return valid;
}

/* An index that needs a key and has no search operator gets no path, so nothing asks for a cost. */
static void
estimate_no_scan(struct PlannerInfo *root, struct IndexPath *path, double loops, Cost *startup,
                 Cost *total, Selectivity *selectivity, double *correlation, double *pages)
{
	elog(ERROR, "a facevec index cannot be scanned");
}

SQL_FUNCTION(facevec_handler)
{
	IndexAmRoutine *method = makeNode(IndexAmRoutine);

	method->amstrategies = METRIC_HAMMING;
	method->amcanorderbyop = true;
	method->ampredlocks = true; /* on the table */
	method->amparallelvacuumoptions = VACUUM_OPTION_NO_PARALLEL;
	method->ambuild = build;
	method->ambuildempty = build_empty;
	method->aminsert = insert;
	method->ambulkdelete = bulk_delete;
	method->amvacuumcleanup = vacuum_cleanup;
	method->amcostestimate = estimate_no_scan;
	method->amoptions = parse_options;
	method->amvalidate = validate_class;
	PG_RETURN_POINTER(method);
}
