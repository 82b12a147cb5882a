/*
 * An ordered scan: the verifying iterator's rows, then those whose distance is NULL.
 *
 * The order is exact, so the executor rechecks nothing. It fetches each root under the snapshot
 * that the iterator used, and so finds the version that was measured.
 */
#include "postgres.h"

#include <math.h>

#include "access/relscan.h"
#include "pgstat.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "index/demand.h"
#include "index/index.h"
#include "index/rounded.h"
#include "search/rows.h"

typedef enum Phase
{
	PHASE_UNSTARTED,
	PHASE_NEAREST,
	PHASE_NO_DISTANCE,
	PHASE_ALL_ROWS, /* the probe has no distance to anything */
	PHASE_DONE,
} Phase;

typedef struct OrderedScan
{
	MemoryContext context;
	MemoryContext probe_context; /* emptied by each rescan */

	/* Made by the first read: ambeginscan is given neither the table nor the snapshot. */
	Target *target;
	Search *search;
	Metric metric;
	ValueKind probe_kind;
	Demand demand;

	Phase phase;
	double max_distance;
	RoundedOrder *rounded; /* under pgvector's operators */
	RowCursor *cursor;
} OrderedScan;

IndexScanDesc
scan_begin(Relation index, int key_count, int order_count)
{
	/* cost.c keeps the planner from these. */
	if (key_count != 0 || order_count != 1)
		elog(ERROR, "a facevec index can only be scanned in order of one distance");

	IndexScanDesc descriptor = RelationGetIndexScan(index, key_count, order_count);
	OrderedScan *scan = palloc0(sizeof(OrderedScan));

	scan->context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec scan", ALLOCSET_DEFAULT_SIZES);
	scan->probe_context =
		AllocSetContextCreate(scan->context, "facevec probe", ALLOCSET_DEFAULT_SIZES);
	descriptor->opaque = scan;
	return descriptor;
}

static void
close_cursor(OrderedScan *scan)
{
	if (scan->cursor)
		rows_close(scan->cursor);
	scan->cursor = NULL;
}

void
scan_restart(IndexScanDesc descriptor, ScanKey keys, int key_count, ScanKey orders, int order_count)
{
	OrderedScan *scan = descriptor->opaque;

	if (orders)
		descriptor->orderByData[0] = orders[0];
	close_cursor(scan);
	scan->rounded = NULL;
	scan->phase = PHASE_UNSTARTED;
}

static void
prepare(IndexScanDesc descriptor, OrderedScan *scan)
{
	AttrNumber column = descriptor->indexRelation->rd_index->indkey.values[0];
	int32 typmod = -1;

	if (!IsMVCCSnapshot(descriptor->xs_snapshot))
		elog(ERROR, "a facevec index can only be scanned under an MVCC snapshot");
	scan->metric = descriptor->orderByData[0].sk_strategy;
	scan->probe_kind = value_kind(descriptor->orderByData[0].sk_subtype, &typmod);
	scan->target = target_of_heap(descriptor->heapRelation, column, descriptor->xs_snapshot);
	scan->demand = find_demand(descriptor);
}

/* A copy in the probe's context; NULL if it has no distance to anything. */
static const void *
read_probe(OrderedScan *scan, ScanKey order)
{
	if (order->sk_flags & SK_ISNULL)
		return NULL;

	MemoryContext caller = MemoryContextSwitchTo(scan->probe_context);
	int dims = value_dims(scan->probe_kind, order->sk_argument);
	void *probe = palloc(dims_bytes(dims));

	memmove(probe, value_read(scan->probe_kind, dims, order->sk_argument, probe), dims_bytes(dims));
	MemoryContextSwitchTo(caller);
	target_set_dims(scan->target, dims);
	return value_has_distance(scan->metric, probe, dims) ? probe : NULL;
}

static void
start(IndexScanDesc descriptor, OrderedScan *scan)
{
	ScanKey order = &descriptor->orderByData[0];

	pgstat_count_index_scan(descriptor->indexRelation);
	count_explained_search(descriptor);
	if (!scan->target)
		prepare(descriptor, scan);
	MemoryContextReset(scan->probe_context);
	scan->max_distance = demanded_distance(&scan->demand);

	const void *probe = read_probe(scan, order);
	uint64 wanted = demanded_rows(&scan->demand);

	scan->phase = probe ? PHASE_NEAREST : PHASE_ALL_ROWS;
	if (!probe)
		return;
	if (!scan->search)
		scan->search = search_begin(scan->target, scan->metric);
	if (scan->probe_kind == VALUE_PGVECTOR)
	{
		MemoryContextSwitchTo(scan->probe_context);
		scan->rounded =
			rounded_start(scan->search, scan->target, order, wanted, scan->max_distance);
		MemoryContextSwitchTo(scan->context);
		return;
	}
	search_start(scan->search, probe, 1, wanted, scan->max_distance);
	search_next_probe(scan->search);
}

static bool
next_nearest(OrderedScan *scan, RowId *root)
{
	Match match;

	if (scan->rounded)
		return rounded_next(scan->rounded, root);
	if (!search_next(scan->search, INFINITY, &match))
		return false;
	*root = match.root;
	return true;
}

static bool
next_without_distance(OrderedScan *scan, RowId *root)
{
	const Row *row;

	/* NULL passes no threshold. */
	if (scan->max_distance != INFINITY)
		return false;
	if (!scan->cursor)
		scan->cursor = rows_open(scan->target, 0);
	while ((row = rows_next(scan->cursor)))
		if (scan->phase == PHASE_ALL_ROWS || !row->value ||
		    !value_has_distance(scan->metric, row->value, scan->target->dims))
		{
			*root = row->root;
			return true;
		}
	return false;
}

bool
scan_next(IndexScanDesc descriptor, ScanDirection direction)
{
	OrderedScan *scan = descriptor->opaque;
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	RowId root = 0;

	if (scan->phase == PHASE_UNSTARTED)
		start(descriptor, scan);
	if (scan->phase == PHASE_NEAREST && !next_nearest(scan, &root))
		scan->phase = PHASE_NO_DISTANCE;
	if (scan->phase != PHASE_NEAREST && scan->phase != PHASE_DONE &&
	    !next_without_distance(scan, &root))
		scan->phase = PHASE_DONE;
	MemoryContextSwitchTo(caller);
	descriptor->xs_heaptid = row_tid(root);
	descriptor->xs_recheck = false;
	descriptor->xs_recheckorderby = false;
	return scan->phase != PHASE_DONE;
}

void
scan_end(IndexScanDesc descriptor)
{
	OrderedScan *scan = descriptor->opaque;

	close_cursor(scan);
	if (scan->search)
		search_end(scan->search);
	MemoryContextDelete(scan->context);
	pfree(scan);
}
