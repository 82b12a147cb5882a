/* Uses partition bounds and btree indexes to skip rows that a filter would reject. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relscan.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "miscadmin.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/filter.h"

/* The condition on a column of this name, if it means equality as that family and collation do. */
static const Condition *
find_condition(const Filter *filter, const char *name, Oid family, Oid collation)
{
	for (int i = 0; i < filter->count; i++)
	{
		const Condition *condition = &filter->conditions[i];

		if (strcmp(NameStr(spec_attribute(filter->spec, condition->attnum)->attname), name) == 0 &&
		    condition->order.ssup_collation == collation &&
		    (condition->family == family ||
		     family == lookup_type_cache(condition->type, TYPECACHE_HASH_OPFAMILY)->hash_opf))
			return condition;
	}
	return NULL;
}

static const char *
column_name(Relation table, AttrNumber attnum)
{
	return attnum > 0 ? NameStr(TupleDescAttr(RelationGetDescr(table), attnum - 1)->attname) : "";
}

/* The partition that an INSERT would route this key to, or -1. */
static int
partition_for(PartitionKey key, PartitionBoundInfo bounds, Datum value, bool null)
{
	int found = -1;
	bool equal;

	if (key->strategy == PARTITION_STRATEGY_HASH)
		return bounds->indexes[compute_partition_hash_value(1, key->partsupfunc, key->partcollation,
		                                                    &value, &null) %
		                       bounds->nindexes];
	if (null)
		found = bounds->null_index;
	else if (key->strategy == PARTITION_STRATEGY_RANGE)
		found =
			bounds->indexes[1 + partition_range_datum_bsearch(key->partsupfunc, key->partcollation,
		                                                      bounds, 1, &value, &equal)];
	else
	{
		int place =
			partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, value, &equal);

		found = place >= 0 && equal ? bounds->indexes[place] : -1;
	}
	return found >= 0 ? found : bounds->default_index;
}

List *
filter_partitions(const Filter *filter, Relation parent)
{
	PartitionKey key = RelationGetPartitionKey(parent);
	const Condition *condition = NULL;

	if (filter && key->partnatts == 1)
		condition = find_condition(filter, column_name(parent, key->partattrs[0]),
		                           key->partopfamily[0], key->partcollation[0]);

	/* The directory keeps the bounds valid while comparison functions run. */
	PartitionDirectory directory = CreatePartitionDirectory(CurrentMemoryContext, true);
	PartitionDesc partitions = PartitionDirectoryLookup(directory, parent);
	Bitmapset *routed = NULL;
	List *oids = NIL;

	if (condition && partitions->nparts > 0)
		for (int i = 0; i < condition->count + condition->allows_null; i++)
		{
			bool null = i == condition->count;
			int found =
				partition_for(key, partitions->boundinfo, null ? 0 : condition->values[i], null);

			CHECK_FOR_INTERRUPTS();
			if (found >= 0)
				routed = bms_add_member(routed, found);
		}
	for (int i = 0; i < partitions->nparts; i++)
		if (!condition || bms_is_member(i, routed))
			oids = lappend_oid(oids, partitions->oids[i]);
	DestroyPartitionDirectory(directory);
	return oids;
}

static const Condition *
index_condition(const Filter *filter, const Heap *heap, Relation index, int column)
{
	return find_condition(filter, column_name(heap->table, index->rd_index->indkey.values[column]),
	                      index->rd_opfamily[column], index->rd_indcollation[column]);
}

/* The planner's rules: an index built over broken HOT chains misleads old snapshots. */
static bool
is_complete_btree(Relation index)
{
	return index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
	       heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL) &&
	       (!index->rd_index->indcheckxmin ||
	        TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data),
	                              TransactionXmin));
}

/* Value number `count` stands for NULL. */
static void
set_key(ScanKey key, Relation index, int column, const Condition *condition, int value)
{
	Oid type = index->rd_opcintype[column];
	Oid equals = get_opfamily_member(index->rd_opfamily[column], type, type, BTEqualStrategyNumber);

	if (value == condition->count)
		ScanKeyEntryInitialize(key, SK_ISNULL | SK_SEARCHNULL, column + 1, InvalidStrategy,
		                       InvalidOid, InvalidOid, InvalidOid, 0);
	else
		ScanKeyEntryInitialize(key, 0, column + 1, BTEqualStrategyNumber, type,
		                       index->rd_indcollation[column], get_opcode(equals),
		                       condition->values[value]);
}

/* Descends once for each value of the first column, with the next ones that have a single value. */
static RowId *
scan_index(const Filter *filter, const Heap *heap, Relation index, size_t limit, size_t *count)
{
	const Condition *first = index_condition(filter, heap, index, 0);
	ScanKeyData keys[INDEX_MAX_KEYS];
	int key_count = 1;

	if (!first || (size_t) first->count > limit)
		return NULL;
	for (; key_count < IndexRelationGetNumberOfKeyAttributes(index); key_count++)
	{
		const Condition *next = index_condition(filter, heap, index, key_count);

		if (!next || next->count + next->allows_null != 1)
			break;
		set_key(&keys[key_count], index, key_count, next, 0);
	}

	IndexScanDesc scan = begin_index_scan(heap->table, index, filter->spec->snapshot, key_count);
	size_t capacity = 128;
	RowId *roots = palloc(capacity * sizeof *roots);
	ItemPointer tid;

	*count = 0;
	for (int i = 0; i < first->count + first->allows_null && *count <= limit; i++)
	{
		set_key(&keys[0], index, 0, first, i);
		index_rescan(scan, keys, key_count, NULL, 0);
		while (*count <= limit && (tid = index_getnext_tid(scan, ForwardScanDirection)))
		{
			CHECK_FOR_INTERRUPTS();
			if (*count == capacity)
				roots = repalloc_huge(roots, (capacity *= 2) * sizeof *roots);
			roots[(*count)++] =
				row_id(ItemPointerGetBlockNumber(tid), ItemPointerGetOffsetNumber(tid));
		}
	}
	index_endscan(scan);
	if (*count <= limit)
		return roots;
	pfree(roots);
	return NULL;
}

#define ST_SORT sort_roots
#define ST_ELEMENT_TYPE RowId
#define ST_COMPARE(a, b) ((*(a) > *(b)) - (*(a) < *(b)))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

RowId *
filter_roots(Predicate *predicate, const Heap *heap, size_t limit, size_t *count)
{
	const Filter *filter = (const Filter *) predicate;
	List *indexes = RelationGetIndexList(heap->table);
	RowId *roots = NULL;

	for (int i = 0; i < list_length(indexes) && !roots; i++)
	{
		Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);

		if (is_complete_btree(index))
			roots = scan_index(filter, heap, index, limit, count);
		index_close(index, NoLock);
	}
	list_free(indexes);
	if (roots)
		sort_roots(roots, *count);
	return roots;
}
