/*
 * The locks name the root of the partition or inheritance tree, so it does not matter which member
 * is enrolled into. They conflict with no lock that SQL takes. Without a filter an enrolment takes
 * the first exclusively. With one it takes all three kinds:
 *
 *   the table     in a mode that enrolments with filters share;
 *   each column   in one mode if the filter has it, and in another if not. Each mode is shared, but
 *                 the two conflict, so only filters on the very same columns run side by side;
 *   each point    exclusively: a hash of one value for each of those columns.
 *
 * Two such filters overlap only if they have a point in common. A column may always be left out,
 * which only makes more enrolments wait.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "identify/enroll_lock.h"

/* The lock table is shared, and by default has this many entries for each backend. */
#define MOST_POINTS 64
/* A transaction that enrols for more tenants than this is a bulk load, and locks the table. */
#define MOST_KEPT_POINTS (4 * MOST_POINTS)
/* SQL's advisory locks have 1 or 2 in the last field of their tags. */
#define POINT_LOCK_KIND 0xface

typedef struct HeldLock
{
	LOCKTAG tag;
	LOCKMODE mode;
} HeldLock;

typedef struct LockedColumn
{
	AttrNumber root_attnum;
	const Condition *condition;
	FmgrInfo *hash;
	Oid collation;
} LockedColumn;

struct EnrolmentLock
{
	Oid root;
	List *columns; /* of LockedColumn; NIL if the table is locked */
	List *held;
	int new_points;
};

static TransactionId counted_transaction;
static int kept_points;

/* Lowest OID first, so that two enrolments cannot deadlock over a table with two parents. */
static List *
tree_roots(Oid relid)
{
	Relation catalog = table_open(InheritsRelationId, AccessShareLock);
	List *members = list_make1_oid(relid), *roots = NIL;

	for (int i = 0; i < list_length(members); i++)
	{
		Oid member = list_nth_oid(members, i);
		bool has_parent = false;
		ScanKeyData key;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
		            ObjectIdGetDatum(member));

		SysScanDesc scan =
			systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);

		for (; (tuple = systable_getnext(scan)); has_parent = true)
			members =
				list_append_unique_oid(members, ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent);
		systable_endscan(scan);
		if (!has_parent)
			roots = lappend_oid(roots, member);
	}
	table_close(catalog, AccessShareLock);
	list_sort(roots, list_oid_cmp);
	return roots;
}

/* Returns whether the transaction did not have it yet. */
static bool
acquire(EnrolmentLock *lock, LOCKTAG tag, LOCKMODE mode)
{
	HeldLock *held = palloc(sizeof *held);

	*held = (HeldLock){tag, mode};
	lock->held = lappend(lock->held, held);
	return LockAcquire(&tag, mode, false, false) == LOCKACQUIRE_OK;
}

static void
lock_part(EnrolmentLock *lock, Oid root, AttrNumber attnum, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, root, attnum);
	(void) acquire(lock, tag, mode);
}

static void
lock_point(EnrolmentLock *lock, uint32 point)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, lock->root, point, POINT_LOCK_KIND);
	lock->new_points += acquire(lock, tag, ExclusiveLock);
}

static bool
has_column(const List *columns, AttrNumber root_attnum)
{
	ListCell *cell;

	foreach(cell, columns)
		if (((const LockedColumn *) lfirst(cell))->root_attnum == root_attnum)
			return true;
	return false;
}

/* Those that the root has too, whose values can be hashed, and that make few enough points. */
static List *
choose_columns(Relation table, Oid root, const JsonFilter *filter)
{
	List *columns = NIL;
	int64 points = 1;

	for (int i = 0; i < filter->count; i++)
	{
		const Condition *condition = &filter->conditions[i];
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), condition->attnum - 1);
		TypeCacheEntry *type =
			lookup_type_cache(condition->type, TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC_FINFO);
		int values = condition->count + condition->allows_null;
		LockedColumn *column = palloc(sizeof *column);

		*column = (LockedColumn){get_attnum(root, NameStr(attribute->attname)), condition,
		                         &type->hash_proc_finfo, attribute->attcollation};
		if (column->root_attnum == InvalidAttrNumber || has_column(columns, column->root_attnum) ||
		    !OidIsValid(type->hash_proc) || values == 0 || points * values > MOST_POINTS)
			continue;
		points *= values;
		columns = lappend(columns, column);
	}
	return columns;
}

/* A point is the sum of these, so the order of the conditions does not matter. */
static uint32
coordinate(const LockedColumn *column, Datum value, bool null)
{
	uint32 hash =
		null ? 0 : DatumGetUInt32(FunctionCall1Coll(column->hash, column->collation, value));

	return murmurhash32(hash_combine(murmurhash32(column->root_attnum), hash));
}

static int
compare_points(const void *left, const void *right)
{
	uint32 a = *(const uint32 *) left, b = *(const uint32 *) right;

	return (a > b) - (a < b);
}

/* In ascending order, so that two overlapping filters cannot deadlock. */
static void
lock_points(EnrolmentLock *lock)
{
	uint32 points[MOST_POINTS] = {0};
	int count = 1;
	ListCell *cell;

	foreach(cell, lock->columns)
	{
		const LockedColumn *column = lfirst(cell);
		const Condition *condition = column->condition;
		int values = condition->count + condition->allows_null;

		Assert(count * values <= MOST_POINTS);
		for (int v = values - 1; v >= 0; v--)
		{
			bool null = v == condition->count;
			uint32 added = coordinate(column, null ? 0 : condition->values[v], null);

			for (int i = 0; i < count; i++)
				points[v * count + i] = points[i] + added;
		}
		count *= values;
	}
	qsort(points, count, sizeof *points, compare_points);
	for (int i = 0; i < count; i++)
		lock_point(lock, points[i]);
}

EnrolmentLock *
enrolment_lock(Relation table, const JsonFilter *filter)
{
	List *roots = tree_roots(RelationGetRelid(table));
	EnrolmentLock *lock = palloc(sizeof *lock);
	ListCell *cell;

	if (counted_transaction != GetTopTransactionIdIfAny())
		kept_points = 0;
	*lock = (EnrolmentLock){linitial_oid(roots)};
	if (filter && list_length(roots) == 1 && kept_points < MOST_KEPT_POINTS)
		lock->columns = choose_columns(table, lock->root, filter);
	foreach(cell, roots)
		lock_part(lock, lfirst_oid(cell), 0, lock->columns ? RowExclusiveLock : ExclusiveLock);
	if (!lock->columns)
		return lock;
	for (AttrNumber n = 1;
	     SearchSysCacheExists2(ATTNUM, ObjectIdGetDatum(lock->root), Int16GetDatum(n)); n++)
		lock_part(lock, lock->root, n, has_column(lock->columns, n) ? ShareLock : RowExclusiveLock);
	lock_points(lock);
	return lock;
}

void
enrolment_lock_keep(EnrolmentLock *lock, Datum row)
{
	uint32 point = 0;
	ListCell *cell;

	foreach(cell, lock->columns)
	{
		const LockedColumn *column = lfirst(cell);
		bool null;
		Datum value =
			GetAttributeByNum(DatumGetHeapTupleHeader(row), column->condition->attnum, &null);

		point += coordinate(column, value, null);
	}
	if (lock->columns)
		lock_point(lock, point);
	counted_transaction = GetTopTransactionId();
	kept_points += lock->new_points;
	lock->new_points = 0;
}

void
enrolment_unlock(EnrolmentLock *lock)
{
	for (int i = list_length(lock->held) - 1; i >= 0; i--)
	{
		const HeldLock *held = list_nth(lock->held, i);

		(void) LockRelease(&held->tag, held->mode, false);
	}
}
