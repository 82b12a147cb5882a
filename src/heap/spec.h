/*
 * What a scan or a search reads. Whoever fills it in has seen to locks, privileges and policies:
 * target/ for the SQL functions, and the executor for a plan.
 */
#ifndef FACEVEC_HEAP_SPEC_H
#define FACEVEC_HEAP_SPEC_H

#include "access/htup.h"
#include "utils/rel.h"
#include "utils/snapshot.h"
#include "utils/sortsupport.h"

#include "heap/condition.h"
#include "heap/row_id.h"
#include "type/storage.h"

/* A key's columns, and a few labels. */
#define MAX_OUTPUTS (INDEX_MAX_KEYS + 4)

/* One table, partition or child. */
typedef struct Heap
{
	Relation table;
	BlockNumber blocks;    /* no row that the snapshot sees lies beyond */
	AttrNumber *attnums;   /* this heap's number for the relation's column n is attnums[n - 1] */
	struct Mirror *mirror; /* search/route.c makes it on first use */
} Heap;

/* Which rows count. It is tested before a row's value is looked at. */
typedef struct Predicate Predicate;
struct Predicate
{
	bool (*passes)(Predicate *predicate, const Heap *heap, HeapTuple tuple);

	TagCondition condition; /* what the engine can test of it */
	bool excludes_hidden;   /* no row that the user may not know of passes that condition */
	double selectivity;     /* an estimate of the share of the condition's rows that pass */
};

/* Its pointers are valid until the next row is asked for. */
typedef struct Row
{
	int heap;          /* for an ordered query's row, its probe's number */
	RowId root;        /* for a query's row, its number in the result */
	const void *value; /* NULL where the column is NULL */
	double distance;   /* instead of the value, in a query that is ordered */
	const NullableDatum *outputs;
} Row;

typedef struct RowCursor RowCursor;
struct RowCursor
{
	const Row *(*next)(RowCursor *cursor); /* NULL at the end */
	void (*close)(RowCursor *cursor);
};

/* Asks a query for its nearest rows first. Rows with no distance are left out. */
typedef struct Ordering
{
	Metric metric;
	const void *probes;
	int probe_count;     /* several need a limit, and their rows come in turn */
	double max_distance; /* inclusive */
	uint64 limit;        /* for each probe; or WANT_ALL */
} Ordering;

typedef struct ScanSpec ScanSpec;
struct ScanSpec
{
	Relation relation; /* whose column numbers these are */
	AttrNumber attnum;
	const Storage *storage;
	Shape shape; /* with no dims until they are declared, set, or taken from the first value */
	bool dims_declared;
	bool skips_values; /* rows come without them, so a bad one is no error */

	Oid role; /* that set it up; a cursor may be read by another */
	Snapshot snapshot;
	Predicate *predicate; /* NULL for none */
	bool hides_rows;      /* the user may learn nothing of the rows that the predicate rejects */
	int heap_count;
	Heap *heaps;

	/*
	 * Instead of heaps, for a relation that only the executor can read rightly. The query applies
	 * the predicate itself. `ordering` may be NULL.
	 */
	RowCursor *(*open_query)(ScanSpec *spec, const Ordering *ordering);

	/*
	 * If the caller has another way to its rows: how many rows a probe may fetch before that way is
	 * the better one. The search then sets `abandoned` and ends, as it does if the caller sets it.
	 */
	double patience;
	bool abandoned;

	/* The columns that come with each row. */
	int output_count;
	AttrNumber outputs[MAX_OUTPUTS];
	bool whole_row; /* row_whole() will be called */

	/* Made on first use, in this context, by outputs.c. */
	MemoryContext context;
	SortSupport output_orders[MAX_OUTPUTS];
	FmgrInfo *output_functions[MAX_OUTPUTS];
};

/* The column has a type that storage_of() knows. */
extern void spec_init(ScanSpec *spec, Relation relation, AttrNumber attnum);

/* Call it once the snapshot is set. Takes any predicate lock. */
extern void spec_add_heap(ScanSpec *spec, Relation table);

/* Returns the column's place among the outputs. */
extern int spec_add_output(ScanSpec *spec, AttrNumber attnum);

/* Raises an error if the column declares others. Without a declaration it may be called again. */
extern void spec_set_dims(ScanSpec *spec, int dims);

/*
 * The value of a datum of the searched column. Sets dimensions that are still unknown. *scratch
 * starts as NULL, and is the caller's to free.
 */
extern const void *spec_read_value(ScanSpec *spec, Datum datum, void **scratch);

/* Whether this is a SECURITY DEFINER call, whose caller may lack the privileges that it has. */
extern bool runs_for_another_role(void);

static inline Form_pg_attribute
spec_attribute(const ScanSpec *spec, AttrNumber attnum)
{
	return TupleDescAttr(RelationGetDescr(spec->relation), attnum - 1);
}

static inline const char *
spec_column_name(const ScanSpec *spec)
{
	return NameStr(spec_attribute(spec, spec->attnum)->attname);
}

/* Whether values of the searched column are likely to be in the TOAST table. */
extern bool spec_may_be_out_of_line(const ScanSpec *spec);

#endif
