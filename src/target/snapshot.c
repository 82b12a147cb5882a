/*
 * TRUNCATE and ALTER TABLE's rewrite leave nothing that an earlier snapshot can see. Under READ
 * COMMITTED a SELECT never notices, since it locks its tables and then takes its snapshot. A
 * function learns of its table only after that, so a search that had waited for a migration would
 * find no face at all. It takes a new snapshot instead. The statement cannot have read the old
 * storage, or its lock would have held off the change.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "optimizer/optimizer.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/snapshot.h"
#include "type/facevec.h"

/* InvalidOid if the relation did not exist then. */
static Oid
storage_in_snapshot(Oid relid, Snapshot snapshot)
{
	Relation classes = table_open(RelationRelationId, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	SysScanDesc scan = systable_beginscan(classes, ClassOidIndexId, true, snapshot, 1, &key);
	HeapTuple tuple = systable_getnext(scan);
	Oid storage = tuple ? ((Form_pg_class) GETSTRUCT(tuple))->relfilenode : InvalidOid;

	systable_endscan(scan);
	table_close(classes, AccessShareLock);
	return storage;
}

static bool
storage_is_newer(Oid relid, Snapshot snapshot)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

	if (!tuple)
		return false;

	TransactionId changed_by = HeapTupleHeaderGetXmin(tuple->t_data);
	Oid storage = ((Form_pg_class) GETSTRUCT(tuple))->relfilenode;

	ReleaseSysCache(tuple);
	return XidInMVCCSnapshot(changed_by, snapshot) &&
	       !TransactionIdIsCurrentTransactionId(changed_by) &&
	       storage_in_snapshot(relid, snapshot) != storage;
}

/* Locks and lists every relation under a view, a policy or a parent. */
static List *
relations_read_by(Relation relation)
{
	char *query =
		psprintf("SELECT FROM %s",
	             quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
	                                        RelationGetRelationName(relation)));
	List *rewritten =
		pg_analyze_and_rewrite_fixedparams(linitial(pg_parse_query(query)), query, NULL, 0, NULL);
	List *named, *other_objects, *all = NIL;
	bool has_policies;
	ListCell *cell;

	extract_query_dependencies((Node *) rewritten, &named, &other_objects, &has_policies);
	foreach(cell, named)
		all = list_concat(all, find_all_inheritors(lfirst_oid(cell), AccessShareLock, NULL));
	return all;
}

static bool
was_rewritten(const ScanSpec *spec)
{
	List *relations = spec->open_query ? relations_read_by(spec->relation) : NIL;
	ListCell *cell;

	for (int i = 0; i < spec->heap_count; i++)
		if (storage_is_newer(RelationGetRelid(spec->heaps[i].table), spec->snapshot))
			return true;
	foreach(cell, relations)
		if (storage_is_newer(lfirst_oid(cell), spec->snapshot))
			return true;
	return false;
}

Snapshot
snapshot_after_rewrite(const ScanSpec *spec)
{
	if (IsolationUsesXactSnapshot() || !was_rewritten(spec))
		return NULL;
	if (IsInParallelMode())
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		        errmsg("relation \"%s\" was rewritten after the statement began",
		               RelationGetRelationName(spec->relation)),
		        errhint("Run the statement again."));

	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());

	latest->curcid = spec->snapshot->curcid;
	return latest;
}
