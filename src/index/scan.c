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
#include "heap/rows.h"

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
	ScanSpec *spec;
	Search *search;
	Metric metric;
	const Storage *probe_storage;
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
	scan->probe_storage = storage_of(descriptor->orderByData[0].sk_subtype, &typmod);
	scan->spec = palloc(sizeof(ScanSpec));
	spec_init(scan->spec, descriptor->heapRelation, column);
	scan->spec->snapshot = descriptor->xs_snapshot;
	spec_add_heap(scan->spec, descriptor->heapRelation);
	scan->demand = find_demand(descriptor);
}

/* A copy in the probe's context; NULL if it has no distance to anything. */
static const void *
read_probe(OrderedScan *scan, ScanKey order)
{
	if (order->sk_flags & SK_ISNULL)
		return NULL;

	MemoryContext caller = MemoryContextSwitchTo(scan->probe_context);
	Shape shape = storage_shape(scan->probe_storage, order->sk_argument);
	void *probe = palloc(value_bytes(shape));

	memmove(probe, storage_read(scan->probe_storage, shape, order->sk_argument, probe),
	        value_bytes(shape));
	MemoryContextSwitchTo(caller);
	spec_set_dims(scan->spec, shape.dims);
	return value_has_distance(scan->metric, probe, shape) ? probe : NULL;
}

static void
start(IndexScanDesc descriptor, OrderedScan *scan)
{
	ScanKey order = &descriptor->orderByData[0];

	pgstat_count_index_scan(descriptor->indexRelation);
	count_explained_search(descriptor);
	if (!scan->spec)
		prepare(descriptor, scan);
	MemoryContextReset(scan->probe_context);
	scan->max_distance = demanded_distance(&scan->demand);

	const void *probe = read_probe(scan, order);
	uint64 wanted = demanded_rows(&scan->demand);

	scan->phase = probe ? PHASE_NEAREST : PHASE_ALL_ROWS;
	if (!probe)
		return;
	if (!scan->search)
		scan->search = search_begin(scan->spec, scan->metric);
	if (strcmp(scan->probe_storage->name, "vector") == 0)
	{
		MemoryContextSwitchTo(scan->probe_context);
		scan->rounded = rounded_start(scan->search, scan->spec, order, wanted, scan->max_distance);
		MemoryContextSwitchTo(scan->context);
		return;
	}
	search_start(scan->search, probe, 1, wanted, scan->max_distance);
	search_next_probe(scan->search);
}

static bool
next_nearest(OrderedScan *scan, RowId *root)
{
	if (scan->rounded)
		return rounded_next(scan->rounded, root);

	Match *match = search_next(scan->search, INFINITY);

	if (!match)
		return false;
	*root = match->root;
	pfree(match);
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
		scan->cursor = rows_open(scan->spec, 0);
	while ((row = rows_next(scan->cursor)))
		if (scan->phase == PHASE_ALL_ROWS || !row->value ||
		    !value_has_distance(scan->metric, row->value, scan->spec->shape))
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
