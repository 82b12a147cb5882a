/*
 * A face scan's rows from the verifying iterator. They arrive by exact distance and wait by key.
 * The first leaves once every row whose key could come before it, or tie with it, has arrived.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "executor/executor.h"
#include "storage/bufmgr.h"

#include "heap/oddity.h"
#include "heap/rows.h"
#include "plan/face_scan.h"
#include "plan/nodes.h"
#include "plan/values.h"
#include "search/route.h"

/* The largest cosine distance, which is where a zero vector's similarity puts it. */
#define OPPOSITE 2
/* Under a condition, a first round has up to this many times the rows that should be enough. */
#define ROUND_MARGIN 4

typedef struct Waiting
{
	pairingheap_node node;
	NullableDatum key;
	uint64 serial;
} Waiting;

/* Makes a heap's tuple the row that expressions read. It may be made in per-tuple memory. */
static TupleTableSlot *
show_tuple(FaceScan *scan, int heap, HeapTuple tuple)
{
	ExprContext *expressions = scan->node.ss.ps.ps_ExprContext;
	Relation table = scan->spec.heaps[heap].table;
	MemoryContext caller = MemoryContextSwitchTo(scan->spec.context);

	ExecClearTuple(scan->slot);
	ResetExprContext(expressions);
	if (!scan->has_map[heap] && table != scan->spec.relation)
		scan->maps[heap] =
			convert_tuples_by_name(RelationGetDescr(table), RelationGetDescr(scan->spec.relation));
	scan->has_map[heap] = true;
	MemoryContextSwitchTo(expressions->ecxt_per_tuple_memory);
	if (scan->maps[heap])
	{
		HeapTuple converted = execute_attr_map_tuple(tuple, scan->maps[heap]);

		/* The system columns. */
		converted->t_self = tuple->t_self;
		converted->t_data->t_ctid = tuple->t_data->t_ctid;
		converted->t_data->t_infomask &= ~HEAP_XACT_MASK;
		converted->t_data->t_infomask |= tuple->t_data->t_infomask & HEAP_XACT_MASK;
		converted->t_data->t_choice = tuple->t_data->t_choice;
		tuple = converted;
	}
	MemoryContextSwitchTo(caller);
	expressions->ecxt_scantuple = ExecStoreHeapTuple(tuple, scan->slot, false);
	scan->slot->tts_tableOid = RelationGetRelid(table);
	return scan->slot;
}

/* ODD_NULL and so on, or PLAIN_ROW; 0 for a value that the operator would refuse. */
static uint32
kind_of_row(FaceScan *scan)
{
	const ScanSpec *spec = &scan->spec;
	bool null;
	Datum datum = slot_getattr(scan->slot, spec->attnum, &null);

	if (null)
		return ODD_NULL;

	MemoryContext caller =
		MemoryContextSwitchTo(scan->node.ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
	const void *value = read_if_valid(spec->storage, spec->shape, datum);
	double norm;
	uint32 oddity = value ? value_oddity(value, spec->shape, &norm) : 0;

	MemoryContextSwitchTo(caller);
	return value && oddity == 0 ? PLAIN_ROW : oddity;
}

static bool
passes(Predicate *predicate, const Heap *heap, HeapTuple tuple)
{
	FaceScan *scan = (FaceScan *) ((char *) predicate - offsetof(FaceScan, predicate));
	Nearest *nearest = &scan->nearest;
	bool is_search = nearest->reading & PLAIN_ROW;

	(void) show_tuple(scan, (int) (heap - scan->spec.heaps), tuple);
	if (!is_search && !(kind_of_row(scan) & nearest->reading))
		return false;
	if (!ExecQual(scan->conditions, scan->node.ss.ps.ps_ExprContext))
		return false;
	if (!is_search || (scan->spec.dims_declared && !scan->key->is_rounded))
		return true;

	uint32 kind = kind_of_row(scan);

	/* Whether that is an error depends on the rest of the plan, which may discard the row. */
	scan->spec.abandoned |= kind == 0;
	return kind & nearest->reading;
}

static int
earlier_first(const pairingheap_node *a, const pairingheap_node *b, void *scan)
{
	return compare_keys(scan, ((const Waiting *) b)->key, ((const Waiting *) a)->key);
}

void
nearest_prepare(FaceScan *scan)
{
	scan->predicate.passes = passes;
	scan->maps = palloc0(scan->spec.heap_count * sizeof(TupleConversionMap *));
	scan->has_map = palloc0(scan->spec.heap_count * sizeof(bool));
	scan->nearest.waiting = (pairingheap){earlier_first, scan};
	scan->nearest.search = search_begin(&scan->spec, scan->key->metric);
	if (!scan->options.is_ordered)
		search_forgo_order(scan->nearest.search);
	initStringInfo(&scan->nearest.batch_question);
}

/* Where the odd rows belong in this order, and whether they can pass at all. */
static void
place_odd_rows(FaceScan *scan)
{
	const Demand *demand = &scan->demand;
	Nearest *nearest = &scan->nearest;
	uint32 zero = scan->key->metric == METRIC_COSINE ? ODD_ZERO : 0;
	uint32 null_keys = ODD_NULL;

	nearest->early_kinds = scan->key->is_rounded ? ODD_EXTREME : 0;
	nearest->far_kinds = nearest->last_kinds = 0;
	nearest->plain_kinds = (PLAIN_ROW | ODD_ZERO | ODD_EXTREME) & ~zero & ~nearest->early_kinds;
	if (scan->key->is_rounded && demand->descends)
		nearest->early_kinds |= zero;
	else if (!scan->key->is_rounded && !scan->key->is_similarity)
		null_keys |= zero;
	else if (demand->max_distance >= OPPOSITE)
		nearest->far_kinds = zero;

	/* A similarity's threshold may pass a zero vector whose key in the order is NULL. */
	if (demand->has_threshold)
		null_keys &= demand->is_similarity && demand->max_distance >= OPPOSITE ? ODD_ZERO : 0;
	*(scan->options.nulls_first ? &nearest->early_kinds : &nearest->last_kinds) |= null_keys;
}

/* Probes can share a search if nothing else differs. Remembers the answer for the next. */
static bool
repeats_question(FaceScan *scan)
{
	const TagCondition *tags = &scan->predicate.condition;
	StringInfo last = &scan->nearest.batch_question;
	int length = last->len;

	appendBinaryStringInfo(last, (char *) &scan->demand.max_distance, sizeof(double));
	appendBinaryStringInfo(last, (char *) &scan->demand.rows_needed, sizeof(uint64));
	appendBinaryStringInfo(last, tags->steps.data, tags->steps.len);
	appendBinaryStringInfo(last, tags->members.data, tags->members.len);

	bool repeats = length == 0 || (last->len == 2 * length &&
	                               memcmp(last->data, last->data + length, length) == 0);

	memmove(last->data, last->data + length, last->len - length);
	last->len -= length;
	return repeats;
}

/* NULL unless this probe was announced. */
static ProbeBatch *
current_batch(FaceScan *scan)
{
	ProbeBatch *batch = left_in_param(&scan->node, scan->options.batch_param);
	size_t bytes = value_bytes(scan->spec.shape);

	if (!batch || batch->is_refused || batch->current == NOT_ANNOUNCED ||
	    batch->shape.dims != scan->spec.shape.dims ||
	    memcmp(batch->values + batch->current * bytes, scan->demand.probe, bytes) != 0)
		return NULL;
	batch->is_refused = !repeats_question(scan) || scan->nearest.was_abandoned;
	return batch->is_refused ? NULL : batch;
}

/*
 * A threshold is likely to leave few rows, and a condition may keep far more than was estimated. So
 * the first round is kept too small for the search to give way before it has asked.
 */
static uint64
first_rows(FaceScan *scan)
{
	uint64 needed = scan->demand.rows_needed;
	double fetches = (double) needed / scan->options.selectivity;
	double affordable = scan->spec.patience / 2;

	scan->predicate.selectivity = scan->options.selectivity;
	if (needed == WANT_ALL || fetches * ROUND_MARGIN < affordable ||
	    (!scan->demand.has_threshold && (double) needed > affordable))
		return needed;
	scan->predicate.selectivity = 1;
	return (uint64) Min(fetches * (scan->options.selectivity < 1 ? ROUND_MARGIN : 1), affordable);
}

static void
start_search(FaceScan *scan, ProbeBatch *batch)
{
	const Demand *demand = &scan->demand;
	Nearest *nearest = &scan->nearest;
	int place = batch ? batch->current : 0;

	if (!batch || batch->serial != nearest->batch_serial || place <= nearest->batch_place)
	{
		search_start(nearest->search,
		             batch ? batch->values + place * value_bytes(batch->shape) : demand->probe,
		             batch ? batch->count - place : 1, first_rows(scan), demand->max_distance);
		nearest->batch_serial = batch ? batch->serial : 0;
		nearest->batch_place = place - 1;
	}
	for (; nearest->batch_place < place; nearest->batch_place++)
		(void) search_next_probe(nearest->search);
}

/* With room for a first round of the rows that are needed, where the estimates allow it. */
static double
patience_of(const FaceScan *scan)
{
	double first = scan->demand.rows_needed == WANT_ALL
	                   ? 0
	                   : 2.0 * (ROUND_MARGIN + 1) * (double) scan->demand.rows_needed;

	if (engine_is_forced())
		return INFINITY;
	return Max(scan->patience.sure, Min(scan->patience.estimated, first));
}

static void
start_due_search(FaceScan *scan)
{
	Nearest *nearest = &scan->nearest;

	nearest->is_search_due = false;
	start_search(scan, current_batch(scan));
	if (!scan->key->is_rounded || scan->key->metric != METRIC_IP || scan->spec.abandoned)
		return;

	/* The error of a float32 inner product grows with the row's length, which was only guessed. */
	double longest = search_longest(nearest->search), guessed_reach = scan->demand.max_distance;

	demand_set_reach(scan, longest);
	if (scan->demand.max_distance > guessed_reach)
		start_search(scan, NULL);
}

static void
release_row(FaceScan *scan)
{
	ExecClearTuple(scan->slot);
	if (BufferIsValid(scan->nearest.pinned))
		ReleaseBuffer(scan->nearest.pinned);
	scan->nearest.pinned = InvalidBuffer;
}

static TupleTableSlot *
fetch_row(FaceScan *scan, uint64 serial)
{
	Nearest *nearest = &scan->nearest;

	release_row(scan);
	nearest->pinned =
		row_pin(&scan->spec, serial_heap(serial), serial_root(serial), &nearest->tuple);
	return show_tuple(scan, serial_heap(serial), &nearest->tuple);
}

/* `distance` is NaN if it is not known. */
static Waiting *
add_waiting(FaceScan *scan, int heap, RowId root, double distance)
{
	Waiting *row = MemoryContextAlloc(scan->rescan_context, sizeof *row);
	bool is_key = scan->key->operations == 0 && !scan->key->is_rounded && !isnan(distance);

	row->serial = row_serial(heap, root);
	row->key = is_key || !scan->options.is_ordered ? (NullableDatum){Float8GetDatum(distance)}
	                                               : row_key(scan, fetch_row(scan, row->serial));
	pairingheap_add(&scan->nearest.waiting, &row->node);
	scan->nearest.waiting_count++;
	return row;
}

void
nearest_start(FaceScan *scan)
{
	Nearest *nearest = &scan->nearest;

	place_odd_rows(scan);
	nearest->reading = nearest->plain_kinds;
	nearest->was_abandoned |= scan->spec.abandoned;
	scan->spec.abandoned = false;
	scan->spec.patience = patience_of(scan);
	/* A search with no predicate never gives way. */
	scan->spec.predicate =
		scan->conditions || !scan->spec.dims_declared || scan->key->is_rounded || scan->attempt
			? &scan->predicate
			: NULL;
	scan->spec.abandoned = sample_favours_ordinary(scan);
	nearest->first_count = sample_first_rows(scan);
	nearest->is_search_due = true;
	for (int i = 0; i < nearest->first_count; i++)
		(void) add_waiting(scan, 0, nearest->first_rows[i], NAN);
}

static bool
is_first_row(const Nearest *nearest, const Match *match)
{
	for (int i = 0; i < nearest->first_count; i++)
		if (match->heap == 0 && match->root == nearest->first_rows[i])
			return true;
	return false;
}

static void
open_odd_rows(FaceScan *scan, uint32 *kinds)
{
	Nearest *nearest = &scan->nearest;

	nearest->odd_rows = search_odd_rows(nearest->search, *kinds);
	nearest->odd_kinds = *kinds;
	*kinds = 0;
}

/*
 * Reads one odd row. Returns true if it can leave at once: NULL keys are read only when it is their
 * turn, and there may be too many to keep.
 */
static bool
read_odd_row(FaceScan *scan)
{
	Nearest *nearest = &scan->nearest;
	Predicate *usual = scan->spec.predicate;

	scan->spec.predicate = &scan->predicate;
	nearest->reading = nearest->odd_kinds;

	const Row *row = rows_next(nearest->odd_rows);

	scan->spec.predicate = usual;
	nearest->reading = nearest->plain_kinds;
	if (row)
		return add_waiting(scan, row->heap, row->root, NAN)->key.isnull ||
		       !scan->options.is_ordered;
	rows_close(nearest->odd_rows);
	nearest->odd_rows = NULL;
	return false;
}

/* How far the search must have come before the first waiting row may leave. */
static double
needed_reach(FaceScan *scan)
{
	const Waiting *first = (const Waiting *) scan->nearest.waiting.ph_root;

	if (!first)
		return INFINITY;
	return scan->options.is_ordered ? key_reach(scan->key, DatumGetFloat8(first->key.value),
	                                            scan->spec.shape.dims, scan->demand.norms)
	                                : -INFINITY;
}

/* Returns false if no row is left, or the search was abandoned. */
static bool
settle_first(FaceScan *scan)
{
	Nearest *nearest = &scan->nearest;

	while (!scan->spec.abandoned)
	{
		if (nearest->is_search_due)
		{
			if (!pairingheap_is_empty(&nearest->waiting))
				return true;
			start_due_search(scan);
			continue;
		}
		if (nearest->odd_rows)
		{
			if (read_odd_row(scan))
				return true;
			continue;
		}
		if (nearest->early_kinds)
		{
			open_odd_rows(scan, &nearest->early_kinds);
			continue;
		}

		double reach = needed_reach(scan);
		Match *match = search_next(nearest->search, reach);

		if (match)
		{
			if (!is_first_row(nearest, match))
				(void) add_waiting(scan, match->heap, match->root, match->distance);
			pfree(match);
			/* So long a tie is left to the ordinary plan, whose sort can use files. */
			scan->spec.abandoned |=
				scan->options.is_ordered && nearest->waiting_count > candidate_budget();
		}
		else if (scan->spec.abandoned)
			return false;
		else if (nearest->far_kinds && reach >= OPPOSITE)
			open_odd_rows(scan, &nearest->far_kinds);
		else if (!pairingheap_is_empty(&nearest->waiting))
			return true;
		else if (nearest->last_kinds)
			open_odd_rows(scan, &nearest->last_kinds);
		else
			break;
	}
	return false;
}

bool
nearest_next(FaceScan *scan, NullableDatum *key)
{
	if (!settle_first(scan))
		return false;

	Waiting *first = (Waiting *) pairingheap_remove_first(&scan->nearest.waiting);

	/* The ordinary plan could not tell which rows in no order have left, so it is too late now. */
	if (!scan->options.is_ordered)
		scan->spec.patience = 0;
	*key = first->key;
	(void) fetch_row(scan, first->serial);
	pfree(first);
	scan->nearest.waiting_count--;
	return true;
}

void
nearest_stop(FaceScan *scan)
{
	Nearest *nearest = &scan->nearest;

	release_row(scan);
	if (nearest->odd_rows)
		rows_close(nearest->odd_rows);
	nearest->odd_rows = NULL;
	pairingheap_reset(&nearest->waiting);
	nearest->waiting_count = 0;
}
