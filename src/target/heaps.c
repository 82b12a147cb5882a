/* Decides whether a target can be read directly, by whom, and from which heaps. */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "compat.h"
#include "search/route.h"
#include "target/filter.h"
#include "target/gallery_lock.h"
#include "target/query.h"
#include "target/snapshot.h"
#include "target/target.h"

static Bitmapset *
needed_columns(const ScanSpec *spec)
{
	const JsonFilter *filter = (const JsonFilter *) spec->predicate;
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
	Bitmapset *selected = NULL;

	/* An OID gets past the check of the schema that looking up a name makes. */
	(void) LookupExplicitNamespace(get_namespace_name(RelationGetNamespace(relation)), false);
	for (int n = -1; (n = bms_next_member(columns, n)) >= 0;)
		selected = bms_add_member(selected, n - FirstLowInvalidHeapAttributeNumber);
	check_select_privileges(relation, selected);
}

/* A query serves the rest, or raises the server's own error for it. */
static bool
is_readable_heap(Relation table)
{
	return table->rd_tableam == GetHeapamTableAmRoutine() && RelationIsPopulated(table) &&
	       !RELATION_IS_OTHER_TEMP(table);
}

/* Returns false if it cannot be read directly. */
static bool
add_heap(ScanSpec *spec, Relation table, const Bitmapset *columns)
{
	if (!is_readable_heap(table) || spec->heap_count == MAX_HEAPS)
	{
		spec->open_query = open_query;
		return false;
	}
	spec_add_heap(spec, table);

	const AttrNumber *attnums = spec->heaps[spec->heap_count - 1].attnums;

	/* A virtual column is stored as NULL. */
	for (int n = -1; (n = bms_next_member(columns, n)) >= 0;)
		if (TupleDescAttr(RelationGetDescr(table), attnums[n - 1] - 1)->attgenerated ==
		    ATTRIBUTE_GENERATED_VIRTUAL)
			spec->open_query = open_query;
	return true;
}

/* A table with two parents may be reached twice. */
static bool
has_heap(const ScanSpec *spec, Relation table)
{
	for (int i = 0; i < spec->heap_count && !table->rd_rel->relispartition; i++)
		if (spec->heaps[i].table == table)
			return true;
	return false;
}

/* Adds an open table and all below it. Closes what it does not keep, but for the named relation. */
static void
add_tree(ScanSpec *spec, Relation table, const Bitmapset *columns)
{
	const JsonFilter *filter = (const JsonFilter *) spec->predicate;
	bool is_partitioned = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	List *children = NIL, *too_new = NIL;
	ListCell *cell;

	check_stack_depth();
	if (table->rd_rel->relhassubclass)
	{
		children = is_partitioned
		               ? filter_partitions(NULL, table)
		               : find_inheritance_children(RelationGetRelid(table), AccessShareLock);
		too_new = children_after_snapshot(table, children, spec->snapshot);
		if (is_partitioned && filter)
			children = filter_partitions(filter, table);
	}
	if ((is_partitioned || !add_heap(spec, table, columns)) && table != spec->relation)
		table_close(table, NoLock);

	foreach(cell, list_difference_oid(children, too_new))
	{
		Relation child = try_table_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (child && (RELATION_IS_OTHER_TEMP(child) || has_heap(spec, child)))
			table_close(child, NoLock);
		else if (child)
			add_tree(spec, child, columns);
	}
}

void
target_prepare_caches(Target *target, Snapshot snapshot)
{
	Bitmapset *columns = needed_columns(&target->spec);

	check_privileges(&target->spec, columns);
	target->spec.snapshot = snapshot;
	add_tree(&target->spec, target->spec.relation, columns);
}

void
target_prepare(Target *target, Snapshot snapshot)
{
	ScanSpec *spec = &target->spec;
	Bitmapset *columns = needed_columns(spec);
	ListCell *cell;

	check_privileges(spec, columns);
	spec->snapshot = snapshot;
	spec->hides_rows = runs_for_another_role();
	if (check_enable_rls(RelationGetRelid(spec->relation), InvalidOid, false) == RLS_ENABLED ||
	    (target->has_one_probe && spec->predicate && !engine_is_forced() &&
	     filter_wants_planner((const JsonFilter *) spec->predicate)))
		spec->open_query = open_query;
	else
		add_tree(spec, spec->relation, columns);

	while (spec->open_query && spec->heap_count > 0)
		if (spec->heaps[--spec->heap_count].table != spec->relation)
			table_close(spec->heaps[spec->heap_count].table, NoLock);

	for (int i = 0; i < spec->heap_count; i++)
	{
		check_rows_survive(RelationGetRelid(spec->heaps[i].table), snapshot);
		mirror_erase(spec->heaps[i].table);
	}
	foreach(cell, spec->open_query ? relations_read_by(spec->relation) : NIL)
	{
		Relation table = relation_open(lfirst_oid(cell), AccessShareLock);

		check_rows_survive(lfirst_oid(cell), snapshot);
		if (RELKIND_HAS_TABLE_AM(table->rd_rel->relkind))
			mirror_erase(table);
		relation_close(table, NoLock);
	}
}

bool
has_foreign_table(Oid relation)
{
	ListCell *cell;

	foreach(cell, find_all_inheritors(relation, NoLock, NULL))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			return true;
	return false;
}
