#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/snapshot.h"

static void
refuse_changed(Oid relid, const char *change)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
	        errmsg("relation \"%s\" %s after the statement began", get_rel_name(relid), change),
	        errhint("Run the statement again."));
}

/* InvalidOid if the relation did not exist then. */
static Oid
file_in_snapshot(Oid relid, Snapshot snapshot)
{
	Relation classes = table_open(RelationRelationId, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	SysScanDesc scan = systable_beginscan(classes, ClassOidIndexId, true, snapshot, 1, &key);
	HeapTuple tuple = systable_getnext(scan);
	Oid file = tuple ? ((Form_pg_class) GETSTRUCT(tuple))->relfilenode : InvalidOid;

	systable_endscan(scan);
	table_close(classes, AccessShareLock);
	return file;
}

/* A transaction's fixed snapshot finds a table that another emptied empty, as it does in SELECT. */
static bool
has_newer_file(Oid relid, Snapshot snapshot)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

	if (!tuple)
		return false;

	TransactionId changed_by = HeapTupleHeaderGetXmin(tuple->t_data);
	Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);
	Oid file = RELKIND_HAS_TABLE_AM(class->relkind) ? class->relfilenode : InvalidOid;

	ReleaseSysCache(tuple);
	if (!OidIsValid(file) ||
	    (!TransactionIdIsCurrentTransactionId(changed_by) &&
	     (IsolationUsesXactSnapshot() || !XidInMVCCSnapshot(changed_by, snapshot))))
		return false;

	Oid older = file_in_snapshot(relid, snapshot);

	return OidIsValid(older) && older != file;
}

static bool
sees_a_row(Oid relid, Snapshot snapshot)
{
	Relation table = table_open(relid, AccessShareLock);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	bool found = table_scan_getnextslot(scan, ForwardScanDirection, slot);

	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);
	return found;
}

/* VACUUM FULL, CLUSTER and a move keep all of a snapshot's rows; other new files keep none. */
void
check_rows_survive(Oid relid, Snapshot snapshot)
{
	if (has_newer_file(relid, snapshot) && !sees_a_row(relid, snapshot))
		refuse_changed(relid, "was rewritten");
}

/* Sorted. */
static List *
children_in_snapshot(Oid parent, Snapshot snapshot)
{
	Relation links = table_open(InheritsRelationId, AccessShareLock);
	List *children = NIL;
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_inherits_inhparent, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(parent));
	SysScanDesc scan = systable_beginscan(links, InheritsParentIndexId, true, snapshot, 1, &key);

	for (HeapTuple tuple; (tuple = systable_getnext(scan));)
		if (!((Form_pg_inherits) GETSTRUCT(tuple))->inhdetachpending)
			children = lappend_oid(children, ((Form_pg_inherits) GETSTRUCT(tuple))->inhrelid);
	systable_endscan(scan);
	table_close(links, AccessShareLock);
	list_sort(children, list_oid_cmp);
	return children;
}

/* Under a transaction's fixed snapshot, SELECT too reads the children that there are now. */
List *
children_after_snapshot(Relation parent, List *children, Snapshot snapshot)
{
	if (IsolationUsesXactSnapshot())
		return NIL;

	List *before = children_in_snapshot(RelationGetRelid(parent), snapshot), *joined = NIL;
	int kept = 0;
	ListCell *cell;

	children = list_copy(children);
	list_sort(children, list_oid_cmp);
	foreach(cell, children)
		if (kept < list_length(before) && list_nth_oid(before, kept) == lfirst_oid(cell))
			kept++;
		else
			joined = lappend_oid(joined, lfirst_oid(cell));
	if (kept < list_length(before))
		refuse_changed(RelationGetRelid(parent), "lost a partition or child");
	return joined;
}
