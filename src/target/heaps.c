/* Decides whether a target can be read directly, by whom, and from which heaps. */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "compat.h"
#include "target/filter.h"
#include "target/query.h"
#include "target/snapshot.h"
#include "target/target.h"

static Bitmapset *
needed_columns(const ScanSpec *spec)
{
	const Filter *filter = (const Filter *) spec->predicate;
	Bitmapset *columns = bms_make_singleton(spec->attnum);

	for (int i = 0; i < spec->output_count; i++)
		columns = bms_add_member(columns, spec->outputs[i]);
	for (int i = 0; filter && i < filter->count; i++)
		columns = bms_add_member(columns, filter->conditions[i].attnum);
	if (spec->whole_row)
		for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(spec->relation); n++)
			if (!spec_attribute(spec, n)->attisdropped)
				columns = bms_add_member(columns, n);
	return columns;
}

/* As for SELECT, only the named relation's privileges count, not its children's. */
static void
check_privileges(const ScanSpec *spec, const Bitmapset *columns)
{
	Relation relation = spec->relation;
	Oid relid = RelationGetRelid(relation);

	/* An OID gets past the check of the schema that looking up a name makes. */
	(void) LookupExplicitNamespace(get_namespace_name(RelationGetNamespace(relation)), false);
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return;
	for (int n = -1; (n = bms_next_member(columns, n)) >= 0;)
		if (pg_attribute_aclcheck(relid, n, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			        errmsg("permission denied for table %s", RelationGetRelationName(relation)),
			        errdetail("The search reads column \"%s\".",
			                  NameStr(spec_attribute(spec, n)->attname)));
}

/* A query serves the rest, or raises the server's own error for it. */
static bool
is_readable_heap(Relation table)
{
	return table->rd_tableam == GetHeapamTableAmRoutine() && RelationIsPopulated(table) &&
	       !RELATION_IS_OTHER_TEMP(table);
}

static void
add_heap(ScanSpec *spec, Relation table, const Bitmapset *columns)
{
	if (!is_readable_heap(table) || spec->heap_count == MAX_HEAPS)
	{
		spec->open_query = open_query;
		if (table != spec->relation)
			table_close(table, NoLock);
		return;
	}
	spec_add_heap(spec, table);

	const AttrNumber *attnums = spec->heaps[spec->heap_count - 1].attnums;

	/* A virtual column is stored as NULL. */
	for (int n = -1; (n = bms_next_member(columns, n)) >= 0;)
		if (TupleDescAttr(RelationGetDescr(table), attnums[n - 1] - 1)->attgenerated ==
		    ATTRIBUTE_GENERATED_VIRTUAL)
			spec->open_query = open_query;
}

static void
add_partitions(ScanSpec *spec, Relation parent, const Bitmapset *columns)
{
	ListCell *cell;

	check_stack_depth();
	foreach(cell, filter_partitions((const Filter *) spec->predicate, parent))
	{
		Relation child = try_table_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (child && child->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		{
			add_partitions(spec, child, columns);
			table_close(child, NoLock);
		}
		else if (child)
			add_heap(spec, child, columns);
	}
}

static void
add_inheritors(ScanSpec *spec, const Bitmapset *columns)
{
	Oid relid = RelationGetRelid(spec->relation);
	ListCell *cell;

	foreach(cell, list_delete_first(find_all_inheritors(relid, AccessShareLock, NULL)))
	{
		Relation child = table_open(lfirst_oid(cell), NoLock);

		if (RELATION_IS_OTHER_TEMP(child))
			table_close(child, NoLock);
		else
			add_heap(spec, child, columns);
	}
}

static void
add_heaps(ScanSpec *spec, const Bitmapset *columns)
{
	if (spec->relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		add_partitions(spec, spec->relation, columns);
	else
	{
		add_heap(spec, spec->relation, columns);
		if (spec->relation->rd_rel->relhassubclass && !spec->open_query)
			add_inheritors(spec, columns);
	}
}

void
target_prepare_caches(Target *target, Snapshot snapshot)
{
	Bitmapset *columns = needed_columns(&target->spec);

	check_privileges(&target->spec, columns);
	target->spec.snapshot = snapshot;
	add_heaps(&target->spec, columns);
}

void
target_prepare(Target *target, Snapshot snapshot)
{
	ScanSpec *spec = &target->spec;
	Bitmapset *columns = needed_columns(spec);

	check_privileges(spec, columns);
	spec->snapshot = snapshot;
	if (check_enable_rls(RelationGetRelid(spec->relation), InvalidOid, false) == RLS_ENABLED)
		spec->open_query = open_query;
	else
		add_heaps(spec, columns);

	while (spec->open_query && spec->heap_count > 0)
		if (spec->heaps[--spec->heap_count].table != spec->relation)
			table_close(spec->heaps[spec->heap_count].table, NoLock);

	target->own_snapshot = snapshot_after_rewrite(spec);
	if (!target->own_snapshot)
		return;
	spec->snapshot = target->own_snapshot;
	for (int i = 0; i < spec->heap_count; i++)
		spec->heaps[i].blocks = RelationGetNumberOfBlocks(spec->heaps[i].table);
}
