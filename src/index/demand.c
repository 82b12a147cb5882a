/*
 * Knowing the LIMIT and the filter's selectivity, a scan needs one pass over the codes instead of
 * several growing ones. Knowing a threshold, a search for a stranger ends at once instead of
 * returning the whole table in order for the executor to discard.
 */
#include "postgres.h"

#include <math.h>

#include "access/relscan.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "utils/fmgroids.h"
#include "utils/selfuncs.h"

#include "compat.h"
#include "index/demand.h"
#include "search/stream.h"

#define ROWS_WITHOUT_LIMIT 100

typedef struct RunningQuery
{
	PlanState *plan;
	uint64 fetch_count;
} RunningQuery;

static RunningQuery running;
static ExecutorRun_hook_type next_hook;

static void
run_query(EXECUTOR_RUN_PARAMETERS)
{
	RunningQuery outer = running;

	running = (RunningQuery){query->planstate, count};
	PG_TRY();
	{
		(next_hook ? next_hook : standard_ExecutorRun)(EXECUTOR_RUN_ARGUMENTS);
	}
	PG_FINALLY();
	{
		running = outer;
	}
	PG_END_TRY();
}

void
install_demand_hook(void)
{
	next_hook = ExecutorRun_hook;
	ExecutorRun_hook = run_query;
}

typedef struct PlanWalk
{
	IndexScanDesc scan;
	IndexScanState *found;
	LimitState *limit; /* the nearest above */
} PlanWalk;

static bool
find_scan_node(PlanState *node, void *argument)
{
	PlanWalk *walk = argument;
	LimitState *above = walk->limit;

	if (IsA(node, IndexScanState) && ((IndexScanState *) node)->iss_ScanDesc == walk->scan)
	{
		walk->found = (IndexScanState *) node;
		return true;
	}
	if (IsA(node, LimitState))
		walk->limit = (LimitState *) node;
	else if (IsA(node, SortState) || IsA(node, HashState))
		walk->limit = NULL; /* these read all of their input */
	if (planstate_tree_walker(node, find_scan_node, walk))
		return true;
	walk->limit = above;
	return false;
}

static double
rows_per_result(IndexScanState *node, PlanState *result)
{
	BlockNumber pages;
	double rows, all_visible;

	if (result == &node->ss.ps && !result->qual)
		return 1;
	estimate_rel_size(node->ss.ss_currentRelation, NULL, &pages, &rows, &all_visible);
	return Max(1, rows / Max(1, result->plan->plan_rows));
}

/* The x of "distance < x" or "x >= distance", if it is the same for every row. */
static Expr *
threshold_of(Node *condition, Node *distance)
{
	if (!IsA(condition, OpExpr))
		return NULL;

	OpExpr *comparison = (OpExpr *) condition;
	Oid function = comparison->opfuncid;
	bool is_less = function == F_FLOAT8LT || function == F_FLOAT8LE;

	if (!is_less && function != F_FLOAT8GT && function != F_FLOAT8GE)
		return NULL;

	Node *small = list_nth(comparison->args, is_less ? 0 : 1);
	Node *large = list_nth(comparison->args, is_less ? 1 : 0);

	if (!equal(small, distance) || contain_var_clause(large) || contain_subplans(large) ||
	    contain_volatile_functions(large))
		return NULL;
	return (Expr *) large;
}

Demand
find_demand(IndexScanDesc scan)
{
	Demand demand = {.rows_per_result = 1};
	PlanWalk walk = {.scan = scan};
	ListCell *cell;

	if (!running.plan || !find_scan_node(running.plan, &walk))
		return demand;

	PlanState *node = &walk.found->ss.ps;
	IndexScan *plan = (IndexScan *) node->plan;

	demand.limit = walk.limit;
	demand.fetch_count = running.fetch_count;
	demand.rows_per_result =
		rows_per_result(walk.found, walk.limit ? outerPlanState(walk.limit) : running.plan);
	demand.context = node->ps_ExprContext;
	foreach(cell, node->plan->qual)
	{
		Expr *threshold = threshold_of(lfirst(cell), linitial(plan->indexorderbyorig));

		if (threshold && !demand.threshold)
		{
			demand.threshold = ExecInitExpr(threshold, node);
			demand.rows_per_result = Max(1, demand.rows_per_result * DEFAULT_INEQ_SEL);
		}
	}
	return demand;
}

uint64
demanded_rows(const Demand *demand)
{
	double results = demand->fetch_count ? (double) demand->fetch_count : ROWS_WITHOUT_LIMIT;

	if (demand->limit && !demand->limit->noCount)
		results = (double) demand->limit->count + (double) demand->limit->offset;
	return rows_to_examine((uint64) Min(Max(results, 1), PG_INT32_MAX),
	                       1 / demand->rows_per_result);
}

double
demanded_distance(const Demand *demand)
{
	bool is_null;

	if (!demand->threshold)
		return INFINITY;

	Datum threshold = ExecEvalExprSwitchContext(demand->threshold, demand->context, &is_null);

	/* PostgreSQL's NaN is larger than every number. */
	return is_null || isnan(DatumGetFloat8(threshold)) ? INFINITY : DatumGetFloat8(threshold);
}
