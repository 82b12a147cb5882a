/*
 * A face scan's rows from the plan that the server would have used without it, sorted here if they
 * must be. It takes over from the search at the end of a tie, so keys tell which rows are left.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/typcache.h"

#include "plan/face_scan.h"
#include "plan/nodes.h"
#include "plan/values.h"

/* The first sort keeps the rows needed twice over, and some more, so that ties seldom reach its
 * end. */
#define SPARE_ROWS 64

/* The sort's rows are the plan's columns and then the key. */
static void
prepare_sort(FaceScan *scan)
{
	Ordinary *ordinary = &scan->ordinary;
	EState *estate = scan->node.ss.ps.state;
	TupleDesc given = ExecGetResultType(&scan->node.ss.ps);
	TupleDesc columns = CreateTemplateTupleDesc(given->natts + 1);
	ListCell *cell;

	for (int n = 1; n <= given->natts; n++)
		TupleDescCopyEntry(columns, n, given, n);
	TupleDescInitEntry(columns, columns->natts, NULL, FLOAT8OID, -1, 0);
	ordinary->sort_input = ExecInitExtraTupleSlot(estate, columns, &TTSOpsVirtual);
	ordinary->sorted = ExecInitExtraTupleSlot(estate, columns, &TTSOpsMinimalTuple);
	ordinary->key_input = ExecStoreAllNullTuple(
		ExecInitExtraTupleSlot(estate, RelationGetDescr(scan->spec.relation), &TTSOpsVirtual));
	/* The ordinary plan adds the column at the end if the scan does not return it. */
	ordinary->face_column = (AttrNumber) (given->natts + 1);
	foreach(cell, scan->node.ss.ps.plan->targetlist)
	{
		const Var *column = (const Var *) lfirst_node(TargetEntry, cell)->expr;

		if (IsA(column, Var) && column->varattno == scan->spec.attnum)
			ordinary->face_column = lfirst_node(TargetEntry, cell)->resno;
	}
	Assert(ordinary->face_column <= ExecGetResultType(ordinary->plan)->natts);
}

void
ordinary_prepare(FaceScan *scan)
{
	PlanState *node = &scan->node.ss.ps;

	if (scan->ordinary.plan)
		return;
	scan->ordinary.plan = ExecInitNode(linitial(((CustomScan *) node->plan)->custom_plans),
	                                   node->state, scan->executor_flags);
	scan->node.custom_ps = list_make1(scan->ordinary.plan);
	if (scan->options.is_ordered)
		prepare_sort(scan);
}

static bool
sorts(const FaceScan *scan)
{
	return scan->options.is_ordered && !scan->demand.has_no_key;
}

static void
begin_pass(FaceScan *scan, uint64 bound)
{
	Ordinary *ordinary = &scan->ordinary;
	TypeCacheEntry *type = lookup_type_cache(FLOAT8OID, TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

	ordinary_stop(scan);
	if (ordinary->has_run)
		ExecReScan(ordinary->plan);
	ordinary->has_run = true;
	ordinary->has_floor = scan->has_last_key;
	ordinary->floor = scan->last_key;
	ordinary->is_sorted = ordinary->is_cut = false;
	ordinary->sorted_count = 0;
	ordinary->bound = bound;
	if (!sorts(scan))
		return;

	TupleDesc columns = ordinary->sorted->tts_tupleDescriptor;

	ordinary->sort = tuplesort_begin_heap(
		columns, 1, &(AttrNumber){columns->natts},
		scan->key->scale < 0 ? &type->gt_opr : &type->lt_opr, &(Oid){InvalidOid},
		&scan->options.nulls_first, work_mem, NULL,
		bound ? TUPLESORT_ALLOWBOUNDED | TUPLESORT_RANDOMACCESS : TUPLESORT_NONE);
	if (bound)
		tuplesort_set_bound(ordinary->sort, (int64) bound);
}

void
ordinary_start(FaceScan *scan)
{
	uint64 needed = scan->demand.rows_needed;

	ordinary_prepare(scan);
	outdate(scan->ordinary.plan);
	scan->ordinary.has_run_since_rescan = true;
	scan->ordinary.skips_bad_values = false;
	begin_pass(scan,
	           needed > scan->returned && needed < PG_INT32_MAX / 4 ? 2 * needed + SPARE_ROWS : 0);
}

static NullableDatum
sorted_key(const Ordinary *ordinary)
{
	NullableDatum key;

	key.value =
		slot_getattr(ordinary->sorted, ordinary->sorted->tts_tupleDescriptor->natts, &key.isnull);
	return key;
}

/* Returns false if the operator would refuse the row's value. */
static bool
measure(FaceScan *scan, TupleTableSlot *row, NullableDatum *key)
{
	TupleTableSlot *input = scan->ordinary.key_input;
	ExprContext *expressions = scan->node.ss.ps.ps_ExprContext;
	int place = scan->spec.attnum - 1;

	ResetExprContext(expressions);
	input->tts_values[place] =
		slot_getattr(row, scan->ordinary.face_column, &input->tts_isnull[place]);
	if (!input->tts_isnull[place] && !scan->spec.dims_declared && scan->demand.probe)
	{
		MemoryContext caller = MemoryContextSwitchTo(expressions->ecxt_per_tuple_memory);
		bool is_valid =
			read_if_valid(scan->spec.storage, scan->spec.shape, input->tts_values[place]) != NULL;

		MemoryContextSwitchTo(caller);
		if (!is_valid)
			return false;
	}
	*key = row_key(scan, input);
	return true;
}

static void
put_row(FaceScan *scan, TupleTableSlot *row, NullableDatum key)
{
	Ordinary *ordinary = &scan->ordinary;
	TupleTableSlot *input = ExecClearTuple(ordinary->sort_input);
	int count = input->tts_tupleDescriptor->natts - 1;

	slot_getsomeattrs(row, count);
	memcpy(input->tts_values, row->tts_values, count * sizeof(Datum));
	memcpy(input->tts_isnull, row->tts_isnull, count * sizeof(bool));
	input->tts_values[count] = key.value;
	input->tts_isnull[count] = key.isnull;
	tuplesort_puttupleslot(ordinary->sort, ExecStoreVirtualTuple(input));
	ordinary->sorted_count++;
}

/*
 * Reads the plan into the sort. A row that cannot be measured is returned meanwhile: if it survives
 * the joins above, the query's own ORDER BY raises the error.
 */
static TupleTableSlot *
fill_sort(FaceScan *scan)
{
	Ordinary *ordinary = &scan->ordinary;

	for (TupleTableSlot *row; (row = ExecProcNode(ordinary->plan), !TupIsNull(row));)
	{
		NullableDatum key;

		if (!measure(scan, row, &key))
		{
			if (!ordinary->skips_bad_values)
				return row;
		}
		else if (!ordinary->has_floor || compare_keys(scan, key, ordinary->floor) > 0)
			put_row(scan, row, key);
	}
	tuplesort_performsort(ordinary->sort);
	ordinary->is_sorted = true;
	/* A sort that is just full may not be read to its end either. */
	ordinary->is_cut = ordinary->bound > 0 && ordinary->sorted_count >= ordinary->bound;
	if (ordinary->is_cut)
	{
		(void) tuplesort_skiptuples(ordinary->sort, (int64) ordinary->bound - 1, true);
		(void) tuplesort_gettupleslot(ordinary->sort, true, false, ordinary->sorted, NULL);
		ordinary->cut_key = sorted_key(ordinary);
		tuplesort_rescan(ordinary->sort);
	}
	return NULL;
}

/* NULL at the end. Past the first sort's bound, the plan is read again into an unbounded one. */
static TupleTableSlot *
next_sorted(FaceScan *scan, NullableDatum *key, bool *has_key)
{
	Ordinary *ordinary = &scan->ordinary;

	for (;; begin_pass(scan, 0))
	{
		TupleTableSlot *unmeasured = ordinary->is_sorted ? NULL : fill_sort(scan);

		*has_key = !unmeasured;
		if (unmeasured)
			return unmeasured;
		if (!tuplesort_gettupleslot(ordinary->sort, true, false, ordinary->sorted, NULL))
			return NULL;
		*key = sorted_key(ordinary);
		if (!ordinary->is_cut || compare_keys(scan, *key, ordinary->cut_key) < 0)
			return ordinary->sorted;
		ordinary->skips_bad_values = true;
	}
}

TupleTableSlot *
ordinary_next(FaceScan *scan, NullableDatum *key, bool *has_key)
{
	*has_key = false;

	TupleTableSlot *row =
		sorts(scan) ? next_sorted(scan, key, has_key) : ExecProcNode(scan->ordinary.plan);

	return TupIsNull(row) ? NULL : store_leading_columns(scan->node.ss.ps.ps_ResultTupleSlot, row);
}

void
ordinary_stop(FaceScan *scan)
{
	if (!scan->ordinary.sort)
		return;
	ExecClearTuple(scan->ordinary.sorted);
	tuplesort_end(scan->ordinary.sort);
	scan->ordinary.sort = NULL;
}
