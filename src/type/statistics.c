/*
 * facevec_typanalyze serves only a column of one of our types, or of a domain over one. ANALYZE
 * would still keep the faces in an array, a composite or a range, in an index's expression and in a
 * statistics object. It has no hook, and autovacuum may not have loaded this library. So each of
 * those gets a statistics target of zero when it is defined, which dumps and pg_upgrade preserve.
 *
 * The object access hook notes what a command makes or alters. One event trigger loads the library
 * before the command, and another acts on the notes after it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_statistic_ext.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog.h"
#include "privacy.h"
#include "type/statistics.h"
#include "type/statistics_compat.h"

/* What this transaction has made or altered since the last check. */
static List *changed_relations;
static List *changed_statistics;

static object_access_hook_type next_hook;

/* Whether `type` is facevec, facehash, eigenmodel or a domain over one of them. */
static bool
is_face(Oid type)
{
	if (type < FirstNormalObjectId)
		return false;
	type = getBaseType(type);

	Oid analyzer = GetSysCacheOid1(TYPEOID, Anum_pg_type_typanalyze, ObjectIdGetDatum(type));

	return analyzer >= FirstNormalObjectId && !type_is_array(type) &&
	       strcmp(get_func_name(analyzer), "facevec_typanalyze") == 0;
}

static bool
holds_face(Oid type)
{
	if (type < FirstNormalObjectId)
		return false;
	check_stack_depth();
	type = getBaseType(type);
	if (type_is_range(type))
		return holds_face(get_range_subtype(type));
	if (type_is_multirange(type))
		return holds_face(get_multirange_range(type));
	if (type == RECORDOID || !type_is_rowtype(type))
		return is_face(type) || holds_face(get_element_type(type));

	TupleDesc fields = lookup_rowtype_tupdesc(type, -1);
	bool found = false;

	for (int i = 0; i < fields->natts && !found; i++)
		found = holds_face(TupleDescAttr(fields, i)->atttypid); /* zero if dropped */
	ReleaseTupleDesc(fields);
	return found;
}

/* Whatever is computed from a face may give it away, as hash::bigint does. */
static bool
reads_face(Node *node, void *unused)
{
	if (!node)
		return false;
	if (IsA(node, List) || IsA(node, CaseWhen))
		return expression_tree_walker(node, reads_face, NULL);
	if (holds_face(exprType(node)))
		return true;
	/* (visit).time reads no other field. */
	if (IsA(node, FieldSelect) && IsA(((FieldSelect *) node)->arg, Var))
		return false;
	return expression_tree_walker(node, reads_face, NULL);
}

/* The target's type differs between server versions, but zero is the same Datum in all. */
static bool
target_is_zero(int cache, HeapTuple tuple, int target_column)
{
	bool is_default;
	Datum target = SysCacheGetAttr(cache, tuple, (AttrNumber) target_column, &is_default);

	return !is_default && target == (Datum) 0;
}

static void
zero_target(Oid catalog_id, HeapTuple tuple, int target_column)
{
	Relation catalog = table_open(catalog_id, RowExclusiveLock);

	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), 1, &target_column,
	                                  &(Datum){0}, &(bool){false});
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
}

static bool
has_statistics(Oid relation, AttrNumber column, bool inherited)
{
	return SearchSysCacheExists3(STATRELATTINH, ObjectIdGetDatum(relation), Int16GetDatum(column),
	                             BoolGetDatum(inherited));
}

/* Locks only if there is work to do, so that two CREATE INDEX on one table do not deadlock. */
static void
exempt_column(Oid relation, AttrNumber column)
{
	HeapTuple tuple = SearchSysCacheCopyAttNum(relation, column);

	if (!tuple ||
	    (target_is_zero(ATTNUM, tuple, Anum_pg_attribute_attstattarget) &&
	     !has_statistics(relation, column, false) && !has_statistics(relation, column, true)))
		return;
	LockRelationOid(relation, ShareUpdateExclusiveLock);
	if (!(tuple = SearchSysCacheCopyAttNum(relation, column)))
		return;
	zero_target(AttributeRelationId, tuple, Anum_pg_attribute_attstattarget);
	RemoveStatistics(relation, column);
	CommandCounterIncrement();
	zero_cached_target(relation, column);
}

static List *
read_expressions(int cache, HeapTuple tuple, AttrNumber column)
{
	bool is_null;
	Datum tree = SysCacheGetAttr(cache, tuple, column, &is_null);

	return is_null ? NIL : stringToNode(TextDatumGetCString(tree));
}

static void
guard_index(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));

	if (!tuple)
		return;

	Form_pg_index form = (Form_pg_index) GETSTRUCT(tuple);
	List *expressions = read_expressions(INDEXRELID, tuple, Anum_pg_index_indexprs);
	int next = 0;

	for (int i = 0; i < form->indnatts; i++)
	{
		if (form->indkey.values[i] != InvalidAttrNumber)
			continue;

		Node *expression = list_nth(expressions, next++);

		if (!is_face(exprType(expression)) && reads_face(expression, NULL))
			exempt_column(index, (AttrNumber) (i + 1));
	}
}

static bool
keeps_common_values(HeapTuple object)
{
	bool is_null;
	ArrayType *kinds = DatumGetArrayTypeP(
		SysCacheGetAttr(STATEXTOID, object, Anum_pg_statistic_ext_stxkind, &is_null));

	return memchr(ARR_DATA_PTR(kinds), STATS_EXT_MCV, ARR_DIMS(kinds)[0]) != NULL;
}

/* Of a plain column, the kinds ndistinct and dependencies keep only counts. */
static void
guard_statistics_object(Oid object)
{
	HeapTuple tuple = SearchSysCacheCopy1(STATEXTOID, ObjectIdGetDatum(object));

	if (!tuple)
		return;

	Form_pg_statistic_ext form = (Form_pg_statistic_ext) GETSTRUCT(tuple);
	List *expressions = read_expressions(STATEXTOID, tuple, Anum_pg_statistic_ext_stxexprs);
	bool keeps_faces = reads_face((Node *) expressions, NULL);

	for (int i = 0; i < form->stxkeys.dim1 && keeps_common_values(tuple); i++)
		keeps_faces |= holds_face(get_atttype(form->stxrelid, form->stxkeys.values[i]));
	if (!keeps_faces)
		return;
	if (!target_is_zero(STATEXTOID, tuple, Anum_pg_statistic_ext_stxstattarget))
	{
		ereport(NOTICE,
		        errmsg("statistics object \"%s\" will not be computed", NameStr(form->stxname)),
		        errdetail("It would copy faces into the system catalogs."));
		zero_target(StatisticExtRelationId, tuple, Anum_pg_statistic_ext_stxstattarget);
	}
	RemoveStatisticsDataById(object, false);
	RemoveStatisticsDataById(object, true);
	CommandCounterIncrement();
}

/* The table that an index or a statistics object is on, any other relation itself, or zero. */
static Oid
table_of(Oid catalog, Oid object)
{
	if (catalog == StatisticExtRelationId)
		return GetSysCacheOid1(STATEXTOID, Anum_pg_statistic_ext_stxrelid,
		                       ObjectIdGetDatum(object));

	Oid indexed = IndexGetRelation(object, true);

	return OidIsValid(indexed) ? indexed : object;
}

/* Adds the relations that use `type`, or an array, domain or range of it. */
static List *
add_users(List *tables, Oid type)
{
	Relation dependencies = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	HeapTuple tuple;

	check_stack_depth();
	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(TypeRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
	            ObjectIdGetDatum(type));

	SysScanDesc scan =
		systable_beginscan(dependencies, DependReferenceIndexId, true, NULL, lengthof(keys), keys);

	while ((tuple = systable_getnext(scan)))
	{
		Form_pg_depend user = (Form_pg_depend) GETSTRUCT(tuple);

		if (user->classid == TypeRelationId)
			tables = add_users(tables, user->objid);
		else if (user->classid == RelationRelationId || user->classid == StatisticExtRelationId)
			tables = list_append_unique_oid(tables, table_of(user->classid, user->objid));
	}
	systable_endscan(scan);
	table_close(dependencies, AccessShareLock);
	return tables;
}

static void
guard_table(Relation table)
{
	char kind = table->rd_rel->relkind;
	ListCell *cell;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_MATVIEW &&
	    kind != RELKIND_FOREIGN_TABLE)
		return;
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Oid type = TupleDescAttr(RelationGetDescr(table), i)->atttypid;

		if (holds_face(type) && !is_face(type))
			exempt_column(RelationGetRelid(table), (AttrNumber) (i + 1));
	}

	List *indexes = RelationGetIndexList(table);
	List *objects = RelationGetStatExtList(table);

	foreach(cell, indexes)
		guard_index(lfirst_oid(cell));
	foreach(cell, objects)
		guard_statistics_object(lfirst_oid(cell));
}

/* The list grows on the way: a relation's new column is also a new field wherever its rows are. */
static void
guard_tables(List *tables)
{
	for (int i = 0; i < list_length(tables); i++)
	{
		Relation table = try_relation_open(list_nth_oid(tables, i), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (!table)
			continue;
		guard_table(table);
		if (holds_face(table->rd_rel->reltype))
			tables = add_users(tables, table->rd_rel->reltype);
		relation_close(table, AccessShareLock);
	}
}

static void
guard_changes(void)
{
	List *tables = NIL;
	ListCell *cell;

	if (!changed_relations && !changed_statistics)
		return;
	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, changed_relations)
		tables = lappend_oid(tables, table_of(RelationRelationId, lfirst_oid(cell)));
	foreach(cell, changed_statistics)
		tables = lappend_oid(tables, table_of(StatisticExtRelationId, lfirst_oid(cell)));
	changed_relations = changed_statistics = NIL;
	list_sort(tables, list_oid_cmp);
	list_deduplicate_oid(tables);
	guard_tables(tables);
	PopActiveSnapshot();
}

static void
note_change(ObjectAccessType access, Oid catalog, Oid object, int column, void *argument)
{
	if (next_hook)
		next_hook(access, catalog, object, column, argument);
	if ((access != OAT_POST_CREATE && access != OAT_POST_ALTER) || object < FirstNormalObjectId)
		return;

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (catalog == RelationRelationId)
		changed_relations = lappend_oid(changed_relations, object);
	else if (catalog == StatisticExtRelationId)
		changed_statistics = lappend_oid(changed_statistics, object);
	MemoryContextSwitchTo(caller);
}

/* Some commands fire no event trigger, such as EXPLAIN ANALYZE CREATE TABLE AS. */
static void
end_transaction(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		guard_changes();
	else
		changed_relations = changed_statistics = NIL;
}

void
install_statistics_guard(void)
{
	next_hook = object_access_hook;
	object_access_hook = note_change;
	RegisterXactCallback(end_transaction, NULL);
}

/* Not a SQL_FUNCTION: it runs for everyone's DDL, which is to be logged as usual. */
extern PGDLLEXPORT Datum facevec_guard_statistics(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(facevec_guard_statistics);
Datum
facevec_guard_statistics(PG_FUNCTION_ARGS)
{
	guard_changes();
	PG_RETURN_VOID();
}

/* For the update script: guards all that exists, and deletes the statistics that hold faces. */
SQL_FUNCTION(facevec_guard_all_statistics)
{
	List *tables = add_users(NIL, extension_type("facevec"));

	tables = add_users(tables, extension_type("facehash"));
	guard_tables(add_users(tables, extension_type("eigenmodel")));
	PG_RETURN_VOID();
}
