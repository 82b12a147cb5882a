/* The executor node of a face scan: sets the search up, and changes way when that is abandoned. */
#include "postgres.h"

#include "access/parallel.h"
#include "access/relation.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "commands/explain.h"
#include "executor/executor.h"
#include "jit/jit.h"
#include "nodes/nodeFuncs.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/float.h"
#include "utils/memutils.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "mirror/mirror.h"
#include "plan/face_scan.h"
#include "plan/nodes.h"
#include "privacy.h"

int
compare_keys(const FaceScan *scan, NullableDatum a, NullableDatum b)
{
	if (a.isnull || b.isnull)
		return scan->options.nulls_first ? b.isnull - a.isnull : a.isnull - b.isnull;

	int order = float8_cmp_internal(DatumGetFloat8(a.value), DatumGetFloat8(b.value));

	return scan->key->scale < 0 ? -order : order;
}

NullableDatum
row_key(FaceScan *scan, TupleTableSlot *row)
{
	ExprContext *expressions = scan->node.ss.ps.ps_ExprContext;
	NullableDatum key;

	expressions->ecxt_scantuple = row;
	key.value = ExecEvalExprSwitchContext(scan->key_value, expressions, &key.isnull);
	if (!key.isnull && exprType((Node *) scan->key->expr) != FLOAT8OID)
	{
		MemoryContext caller = MemoryContextSwitchTo(expressions->ecxt_per_tuple_memory);

		key.value = Float8GetDatum(as_double(key.value, scan->key->expr));
		MemoryContextSwitchTo(caller);
	}
	return key;
}

/* The server gives a custom scan virtual slots, which have no system columns. */
static void
use_heap_slots(FaceScan *scan)
{
	PlanState *node = &scan->node.ss.ps;
	TupleDesc columns = RelationGetDescr(scan->spec.relation);

	ExecInitScanTupleSlot(node->state, &scan->node.ss, columns, &TTSOpsHeapTuple);
	scan->slot = scan->node.ss.ss_ScanTupleSlot;
	node->scanopsfixed = false;
	ExecInitResultSlot(node, &TTSOpsVirtual);
	ExecAssignProjectionInfo(node, columns);
}

static void
open_tables(FaceScan *scan)
{
	const CustomScan *plan = (const CustomScan *) scan->node.ss.ps.plan;
	ListCell *cell;

	foreach(cell, list_nth(plan->custom_private, SCAN_HEAPS))
		scan->tables =
			lappend(scan->tables, lfirst_oid(cell) == RelationGetRelid(scan->spec.relation)
		                              ? scan->spec.relation
		                              : table_open(lfirst_oid(cell), AccessShareLock));
}

static void
begin(CustomScanState *node, EState *estate, int flags)
{
	FaceScan *scan = (FaceScan *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	statement_handles_faces();
	/* The planner takes an unknown limit for a tenth of the rows, and would compile the plan. */
	if (contains_parameter(list_nth(plan->custom_exprs, SCAN_LIMIT), NULL))
		estate->es_jit_flags = PGJIT_NONE;
	unpack_options(&scan->options, sizeof scan->options,
	               list_nth(plan->custom_private, SCAN_OPTIONS));
	scan->executor_flags = CHILD_FLAGS(flags);
	scan->key = match_key(list_nth(plan->custom_exprs, SCAN_KEY), plan->scan.scanrelid);
	if (!scan->key)
		elog(ERROR, "a face scan has no distance to go by");
	spec_init(&scan->spec, node->ss.ss_currentRelation, scan->key->attnum);
	open_tables(scan);
	use_heap_slots(scan);
	scan->key_value = ExecInitExpr(scan->key->expr, &node->ss.ps);
	scan->conditions = ExecInitQual(list_nth(plan->custom_exprs, SCAN_CONDITIONS), &node->ss.ps);
	demand_prepare(scan);
	scan->rescan_context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec rescan", ALLOCSET_DEFAULT_SIZES);

	/* Otherwise it is set up only if it is needed, but workers must agree on the plan's nodes. */
	if ((plan->scan.plan.parallel_safe &&
	     (IsParallelWorker() || estate->es_plannedstmt->parallelModeNeeded)) ||
	    (may_be_in_cursor() && !(flags & EXEC_FLAG_EXPLAIN_ONLY)))
		ordinary_prepare(scan);
}

static void
open_heaps(FaceScan *scan)
{
	ListCell *cell;

	scan->spec.snapshot = scan->node.ss.ps.state->es_snapshot;
	foreach(cell, scan->tables)
	{
		spec_add_heap(&scan->spec, lfirst(cell));
		mirror_erase(lfirst(cell));
	}
	nearest_prepare(scan);
}

/* WHERE CURRENT OF reads the position of a cursor from its scan's relation and slot. */
static void
show_position(FaceScan *scan)
{
	ScanState *own = &scan->node.ss;
	PlanState *plan = scan->ordinary.plan;

	/* One that tests a condition on no column. */
	while (plan && IsA(plan, ResultState))
		plan = outerPlanState(plan);

	bool is_scan =
		plan && !scan->options.is_ordered &&
		(IsA(plan, SeqScanState) || IsA(plan, IndexScanState) || IsA(plan, BitmapHeapScanState));
	bool is_nearest = scan->way != WAY_ORDINARY;
	/* A child's row has a position that means another row in its parent. */
	bool is_one_table =
		list_length(scan->tables) == 1 && linitial(scan->tables) == scan->spec.relation;

	own->ss_currentRelation = is_one_table && (is_nearest || is_scan) ? scan->spec.relation : NULL;
	own->ss_ScanTupleSlot =
		!is_nearest && is_scan ? ((ScanState *) plan)->ss_ScanTupleSlot : scan->slot;
}

static void
take_way(FaceScan *scan, Way way)
{
	if (way == WAY_ORDINARY && scan->attempt && scan->attempt->is_open)
	{
		scan->attempt->has_failed = true;
		way = WAY_ENDED;
	}
	scan->way = way;
	if (way == WAY_NEAREST)
	{
		scan->searches++;
		nearest_start(scan);
	}
	else if (way == WAY_ORDINARY)
	{
		/* Nothing would tell which rows in no order have left. */
		Assert(scan->options.is_ordered || scan->returned == 0);
		scan->ordinary_runs++;
		nearest_stop(scan);
		ordinary_start(scan);
	}
	show_position(scan);
}

/* When a locked row is tested again, the ordinary plan's scans know how to return just that row. */
static void
start(FaceScan *scan)
{
	Attempt *attempt = left_in_param(&scan->node, scan->options.attempt_param);

	scan->attempt = attempt && attempt->is_open ? attempt : NULL;
	scan->patience = scan->attempt ? attempt->options.patience : scan->options.patience;
	if (scan->node.ss.ps.state->es_epq_active)
	{
		scan->demand = (Demand){.limit = WANT_ALL, .rows_needed = WANT_ALL};
		take_way(scan, WAY_ORDINARY);
		return;
	}
	if (!scan->nearest.search)
		open_heaps(scan);
	take_way(scan, demand_evaluate(scan));
}

static TupleTableSlot *
next_row(CustomScanState *node)
{
	FaceScan *scan = (FaceScan *) node;
	TupleTableSlot *row = NULL;
	NullableDatum key;
	bool has_key = scan->options.is_ordered;

	if (scan->way == WAY_UNSTARTED)
		start(scan);
	if (scan->way == WAY_NEAREST && nearest_next(scan, &key))
		row = ExecProject(node->ss.ps.ps_ProjInfo);
	else if (scan->way == WAY_NEAREST && scan->spec.abandoned)
		take_way(scan, WAY_ORDINARY);
	if (scan->way == WAY_ORDINARY)
		row = ordinary_next(scan, &key, &has_key);

	if (row && has_key && scan->options.ends_at_limit && scan->has_last_key &&
	    scan->returned >= scan->demand.limit && compare_keys(scan, key, scan->last_key) != 0)
		row = NULL;
	if (!row)
	{
		nearest_stop(scan);
		scan->way = WAY_ENDED;
	}
	else if (has_key)
	{
		scan->returned++;
		scan->has_last_key = true;
		scan->last_key = key;
	}
	return row;
}

static void
rescan(CustomScanState *node)
{
	FaceScan *scan = (FaceScan *) node;
	ListCell *cell;

	nearest_stop(scan);
	ordinary_stop(scan);
	foreach(cell, scan->ordinary.has_run_since_rescan ? node->ss.ps.subPlan : NIL)
		outdate(lfirst_node(SubPlanState, cell)->planstate);
	scan->ordinary.has_run_since_rescan = false;
	if (scan->ordinary.plan && node->ss.ps.chgParam)
		UpdateChangedParamSet(scan->ordinary.plan, node->ss.ps.chgParam);
	MemoryContextReset(scan->rescan_context);
	scan->way = WAY_UNSTARTED;
	scan->returned = 0;
	scan->has_last_key = false;
}

/* Nothing reads the indexes, but one that shows no scans would be dropped as unused. */
static void
count_index_scans(const FaceScan *scan)
{
	const CustomScan *plan = (const CustomScan *) scan->node.ss.ps.plan;
	ListCell *cell;

	foreach(cell, scan->searches > 0 ? list_nth(plan->custom_private, SCAN_INDEXES) : NIL)
	{
		/* It may have been dropped since the plan was made, and a REINDEX is not waited for. */
		if (!ConditionalLockRelationOid(lfirst_oid(cell), AccessShareLock))
			continue;

		Relation index = try_relation_open(lfirst_oid(cell), NoLock);

		for (uint64 i = 0; index && i < scan->searches; i++)
			pgstat_count_index_scan(index);
		if (index)
			relation_close(index, NoLock);
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
	}
}

static void
end(CustomScanState *node)
{
	FaceScan *scan = (FaceScan *) node;
	ListCell *cell;

	nearest_stop(scan);
	ordinary_stop(scan);
	count_index_scans(scan);
	if (scan->nearest.search)
		search_end(scan->nearest.search);
	foreach(cell, scan->tables)
		if (lfirst(cell) != scan->spec.relation)
			table_close(lfirst(cell), NoLock);
	ExecEndNode(scan->ordinary.plan);
}

static void
explain_expression(const char *label, Expr *expr, const char *suffix, Plan *plan, List *ancestors,
                   ExplainState *output)
{
	List *context = set_deparse_context_plan(output->deparse_cxt, plan, ancestors);
	bool qualifies = output->verbose || list_length(output->rtable) > 1;

	ExplainPropertyText(
		label,
		psprintf("%s%s", deparse_expression((Node *) expr, context, qualifies, false), suffix),
		output);
}

static void
explain(CustomScanState *node, List *ancestors, ExplainState *output)
{
	FaceScan *scan = (FaceScan *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	List *conditions = list_nth(plan->custom_exprs, SCAN_CONDITIONS);
	int heaps = list_length(list_nth(plan->custom_private, SCAN_HEAPS));

	if (scan->options.is_ordered)
		explain_expression("Order By", scan->key->expr, scan->key->scale < 0 ? " DESC" : "",
		                   &plan->scan.plan, ancestors, output);
	if (conditions)
		explain_expression("Filter", make_ands_explicit(conditions), "", &plan->scan.plan,
		                   ancestors, output);
	if (heaps > 1)
		ExplainPropertyInteger("Tables", NULL, heaps, output);
	if (!output->analyze || !scan->nearest.search)
		return;

	const SearchReport *report = search_report(scan->nearest.search);

	ExplainPropertyText("Device", path_name(report->path), output);
	if (!scan->spec.hides_rows)
	{
		ExplainPropertyUInteger("Rounds", NULL, report->rounds, output);
		ExplainPropertyUInteger("Candidates", NULL, report->candidates_verified, output);
	}
	if (scan->ordinary_runs > 0)
		ExplainPropertyUInteger("Ordinary Scans", NULL, scan->ordinary_runs, output);
}

static const CustomExecMethods execution_methods = {
	SCAN_NAME, begin, next_row, end, rescan, .ExplainCustomScan = explain};

static Node *
create_state(CustomScan *plan)
{
	FaceScan *scan = (FaceScan *) newNode(sizeof *scan, T_CustomScanState);

	scan->node.methods = &execution_methods;
	return (Node *) scan;
}

const CustomScanMethods face_scan_methods = {SCAN_NAME, create_state};
