/* Decides whether a target can be read directly, by whom, and from which heaps. */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "compat.h"
#include "search/filter.h"
#include "search/rows.h"
#include "search/snapshot.h"
#include "settings.h"
#include "type/facevec.h"

/* Up to this many pages, times probes, a scan ends before the engine would have answered. */
#define SMALL_TABLE_PAGES 192
#define TINY_TABLE_PAGES 4

static Bitmapset *
needed_columns(const Target *target)
{
	Bitmapset *columns = bms_make_singleton(target->attnum);

	for (int i = 0; i < target->carried_count; i++)
		columns = bms_add_member(columns, target->carried[i]);
	for (int i = 0; target->filter && i < target->filter->count; i++)
		columns = bms_add_member(columns, target->filter->conditions[i].attnum);
	if (target->whole_row)
		for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(target->relation); n++)
			if (!target_attribute(target, n)->attisdropped)
				columns = bms_add_member(columns, n);
	return columns;
}

/* As for SELECT, only the named relation's privileges count, not its children's. */
static void
check_privileges(const Target *target, const Bitmapset *columns)
{
	Relation relation = target->relation;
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
			                  NameStr(target_attribute(target, n)->attname)));
}

/* Plain SQL serves the rest, or raises the server's own error for it. */
static bool
is_readable_heap(Relation table)
{
	return table->rd_tableam == GetHeapamTableAmRoutine() && RelationIsPopulated(table) &&
	       !RELATION_IS_OTHER_TEMP(table);
}

static AttrNumber
child_attnum(const Target *target, Relation child, AttrNumber attnum)
{
	TupleDesc columns = RelationGetDescr(child);
	const char *name = NameStr(target_attribute(target, attnum)->attname);

	if (attnum <= columns->natts &&
	    strcmp(NameStr(TupleDescAttr(columns, attnum - 1)->attname), name) == 0)
		return attnum;
	return get_attnum(RelationGetRelid(child), name);
}

void
target_add_part(Target *target, Relation table)
{
	int natts = RelationGetNumberOfAttributes(target->relation);

	if (target->part_count == 0)
		target->parts = palloc(sizeof(Part));
	else if (pg_popcount32(target->part_count) == 1)
		target->parts = repalloc(target->parts, 2 * target->part_count * sizeof(Part));

	/* Any new row might be among the nearest. Writers must see this lock before we look. */
	PredicateLockRelation(table, target->snapshot);

	Part *part = &target->parts[target->part_count++];

	*part = (Part){.table = table,
	               .blocks = RelationGetNumberOfBlocks(table),
	               .attnums = palloc(natts * sizeof(AttrNumber))};
	for (int n = 1; n <= natts; n++)
		part->attnums[n - 1] = table == target->relation ? n : child_attnum(target, table, n);
}

static void
add_heap(Target *target, Relation table, const Bitmapset *columns)
{
	if (!is_readable_heap(table) || target->part_count == PG_UINT16_MAX)
	{
		target->plain_sql = true;
		if (table != target->relation)
			table_close(table, NoLock);
		return;
	}
	target_add_part(target, table);

	const AttrNumber *attnums = target->parts[target->part_count - 1].attnums;

	/* A virtual column is stored as NULL. */
	for (int n = -1; (n = bms_next_member(columns, n)) >= 0;)
		if (TupleDescAttr(RelationGetDescr(table), attnums[n - 1] - 1)->attgenerated ==
		    ATTRIBUTE_GENERATED_VIRTUAL)
			target->plain_sql = true;
}

static void
add_partitions(Target *target, Relation parent, const Bitmapset *columns)
{
	ListCell *cell;

	check_stack_depth();
	foreach(cell, filter_partitions(target, parent))
	{
		Relation child = try_table_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (child && child->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		{
			add_partitions(target, child, columns);
			table_close(child, NoLock);
		}
		else if (child)
			add_heap(target, child, columns);
	}
}

static void
add_inheritors(Target *target, const Bitmapset *columns)
{
	Oid relid = RelationGetRelid(target->relation);
	ListCell *cell;

	foreach(cell, list_delete_first(find_all_inheritors(relid, AccessShareLock, NULL)))
	{
		Relation child = table_open(lfirst_oid(cell), NoLock);

		if (RELATION_IS_OTHER_TEMP(child))
			table_close(child, NoLock);
		else
			add_heap(target, child, columns);
	}
}

void
target_prepare(Target *target, Snapshot snapshot)
{
	Relation relation = target->relation;
	Bitmapset *columns = needed_columns(target);

	check_privileges(target, columns);
	target->snapshot = snapshot;
	if (!target->cache_only &&
	    check_enable_rls(RelationGetRelid(relation), InvalidOid, false) == RLS_ENABLED)
		target->plain_sql = true;
	else if (relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		add_partitions(target, relation, columns);
	else
	{
		add_heap(target, relation, columns);
		if (relation->rd_rel->relhassubclass && !target->plain_sql)
			add_inheritors(target, columns);
	}

	/* Prewarming has a use for the heaps beside a foreign partition. */
	while (target->plain_sql && !target->cache_only && target->part_count > 0)
		if (target->parts[--target->part_count].table != relation)
			table_close(target->parts[target->part_count].table, NoLock);

	target->own_snapshot = snapshot_after_rewrite(target);
	if (!target->own_snapshot)
		return;
	target->snapshot = target->own_snapshot;
	for (int i = 0; i < target->part_count; i++)
		target->parts[i].blocks = RelationGetNumberOfBlocks(target->parts[i].table);
}

static bool
may_be_out_of_line(const Target *target)
{
	char storage = target_attribute(target, target->attnum)->attstorage;
	bool stays = storage == TYPSTORAGE_MAIN || storage == TYPSTORAGE_PLAIN;

	return dims_bytes(target->dims) > (stays ? BLCKSZ / 2 : TOAST_TUPLE_THRESHOLD / 4);
}

static bool
is_small(const Target *target, const Part *part, uint64 probes)
{
	Oid toast = part->table->rd_rel->reltoastrelid;
	uint64 limit = Max(TINY_TABLE_PAGES, SMALL_TABLE_PAGES / Max(probes, 1));

	if (part->blocks > limit)
		return false;
	if (!OidIsValid(toast) || !may_be_out_of_line(target))
		return true;

	/* A value that is stored out of line takes several times longer to read. */
	Relation chunks = table_open(toast, AccessShareLock);
	uint64 pages = part->blocks + 4 * (uint64) RelationGetNumberOfBlocks(chunks);

	table_close(chunks, AccessShareLock);
	return pages <= limit;
}

/* A probe of the wrong length would load a cache in which no row is usable: fail before that. */
static void
read_first_value(Target *target, int part)
{
	RowCursor *cursor = rows_open(target, part);
	const Row *row;

	while ((row = rows_next(cursor)) && !row->value)
		;
	rows_close(cursor);
}

Mirror *
target_mirror(Target *target, int number, uint64 probes)
{
	Part *part = &target->parts[number];

	if (device_setting == DEVICE_OFF || !mirror_supports(part->table))
		return NULL;
	if (part->mirrored)
		return &part->mirror;
	if (device_setting == DEVICE_AUTO && !target->cache_only && is_small(target, part, probes))
		return NULL;

	mirror_init(&part->mirror, part->table, part->attnums[target->attnum - 1], target->kind,
	            target->dims);
	if (!target->dims_declared && !mirror_is_familiar(&part->mirror))
		read_first_value(target, number);
	part->mirrored = true;
	return &part->mirror;
}
