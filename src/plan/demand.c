/* Evaluates what a face scan is asked for: its probe, limit, threshold and conditions. */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"

#include "heap/oddity.h"
#include "plan/conditions.h"
#include "plan/face_scan.h"
#include "plan/nodes.h"
#include "plan/values.h"

/*
 * A join may discard any share of the rows, and a key with few decimal places has long ties. Other
 * scans read a row or two past the limit, which the search's own spare candidates cover.
 */
#define SURPLUS 8
/* Where there is an estimate of that share, this many times the rows that it calls for. */
#define ESTIMATED_SURPLUS 3
/* The rows of one model are about as long as its probes. */
#define USUAL_LENGTH_RATIO 4

static void
add_threshold(FaceScan *scan, DistanceKey *key, Expr *limit)
{
	Threshold *threshold = palloc(sizeof *threshold);
	PlanState *node = &scan->node.ss.ps;

	*threshold = (Threshold){
		key, equal(key->probe, scan->key->probe) ? NULL : ExecInitExpr(key->probe, node),
		ExecInitExpr(limit, node)};
	scan->thresholds = lappend(scan->thresholds, threshold);
}

void
demand_prepare(FaceScan *scan)
{
	PlanState *node = &scan->node.ss.ps;
	CustomScan *plan = (CustomScan *) node->plan;
	ListCell *condition, *use;

	scan->all_hide = runs_for_another_role();
	scan->probe = ExecInitExpr(scan->key->probe, node);
	scan->limit = ExecInitExpr(list_nth(plan->custom_exprs, SCAN_LIMIT), node);
	scan->offset = ExecInitExpr(list_nth(plan->custom_exprs, SCAN_OFFSET), node);
	scan->tests_hidden_rows = true;
	condition_init(&scan->predicate.condition);
	forboth(condition, list_nth(plan->custom_exprs, SCAN_CONDITIONS), use,
	        list_nth(plan->custom_private, SCAN_USES))
	{
		Expr *limit;
		DistanceKey *key = match_threshold(lfirst(condition), plan->scan.scanrelid, &limit);
		Test *test =
			lfirst_int(use) == USE_AFTER_FETCH
				? NULL
				: compile_test(lfirst(condition), plan->scan.scanrelid,
		                       RelationGetDescr(scan->spec.relation), &scan->predicate.condition);
		bool hides = lfirst_int(use) == USE_TO_HIDE ||
		             (scan->all_hide && !(key && keys_share_distance(key, scan->key)));

		if (key && keys_are_alike(key, scan->key))
			add_threshold(scan, key, limit);
		if (test)
			scan->tests = lappend(scan->tests, test);
		scan->spec.hides_rows |= hides;
		scan->tests_hidden_rows &= !hides || test_is_exact(test);
	}
}

static NullableDatum
evaluate(FaceScan *scan, ExprState *state)
{
	return evaluate_if_any(state, scan->node.ss.ps.ps_ExprContext);
}

/* In the rescan's memory. NULL if it is NULL or is no list of numbers. */
static void *
evaluate_probe(FaceScan *scan, ExprState *probe, Shape *shape, bool *null)
{
	NullableDatum datum = evaluate(scan, probe);
	MemoryContext caller = MemoryContextSwitchTo(scan->rescan_context);
	void *value =
		datum.isnull ? NULL : read_probe_datum(datum.value, exprType((Node *) probe->expr), shape);

	MemoryContextSwitchTo(caller);
	*null = datum.isnull;
	return value;
}

/* A driver sends the same probe as two parameters. */
static bool
has_same_probe(FaceScan *scan, const Threshold *threshold)
{
	Shape shape;
	bool null;
	void *probe = threshold->probe ? evaluate_probe(scan, threshold->probe, &shape, &null) : NULL;

	return !threshold->probe || (probe && shape.dims == scan->spec.shape.dims &&
	                             memcmp(probe, scan->demand.probe, value_bytes(shape)) == 0);
}

void
demand_set_reach(FaceScan *scan, double longest_row)
{
	Demand *demand = &scan->demand;
	ListCell *cell;

	demand->norms = longest_row * demand->probe_norm;
	demand->max_distance = INFINITY;
	foreach(cell, scan->thresholds)
	{
		Threshold *threshold = lfirst(cell);

		if (!has_same_probe(scan, threshold) ||
		    !key_evaluate_terms(threshold->key, &scan->node.ss.ps))
			continue;

		NullableDatum limit = evaluate(scan, threshold->limit);
		double value = limit.isnull ? copysign(INFINITY, -threshold->key->scale)
		                            : as_double(limit.value, threshold->limit->expr);

		demand->has_threshold = true;
		demand->is_similarity |= threshold->key->is_similarity;
		demand->descends |= threshold->key->scale < 0;
		demand->max_distance =
			fmin(demand->max_distance,
		         key_reach(threshold->key, value, scan->spec.shape.dims, demand->norms));
	}
}

static double
with_surplus(const FaceScan *scan, double rows)
{
	if (scan->key->slack > FLT_EPSILON || (scan->options.is_joined && !scan->attempt))
		return rows * SURPLUS;
	if (!scan->attempt)
		return rows;
	/* An estimate alone does not make the scan give way before it has asked. */
	return Min(rows * ESTIMATED_SURPLUS / scan->attempt->options.kept,
	           Max(rows * ESTIMATED_SURPLUS, scan->patience.estimated / 2));
}

static uint64
whole_rows(double rows)
{
	return rows > 0 && rows < PG_INT32_MAX ? (uint64) ceil(rows) : WANT_ALL;
}

static void
evaluate_limit(FaceScan *scan)
{
	Demand *demand = &scan->demand;
	double rows = scan->limit ? 0 : scan->options.rows_needed;

	demand->limit = limit_with_offset(scan->limit, scan->offset, scan->node.ss.ps.ps_ExprContext);
	rows = demand->limit == WANT_ALL ? rows : Max((double) demand->limit, 1);
	demand->least_rows = whole_rows(rows);
	demand->rows_needed = whole_rows(with_surplus(scan, rows));
}

/* Whatever is odd about the probe, the ordinary plan gives it the operator's own meaning. */
static bool
has_usable_probe(FaceScan *scan, bool *null)
{
	Demand *demand = &scan->demand;
	Shape shape;

	demand->probe = evaluate_probe(scan, scan->probe, &shape, null);
	demand->has_no_key = *null;
	if (!demand->probe || (scan->spec.dims_declared && shape.dims != scan->spec.shape.dims))
		return false;
	spec_set_dims(&scan->spec, shape.dims);

	uint32 oddity = value_oddity(demand->probe, shape, &demand->probe_norm);
	bool has_no_direction = oddity == ODD_ZERO && scan->key->metric == METRIC_COSINE;

	demand->has_no_key = has_no_direction && !scan->key->is_rounded && !scan->key->is_similarity;
	return !has_no_direction && !(oddity == ODD_EXTREME && scan->key->is_rounded);
}

Way
demand_evaluate(FaceScan *scan)
{
	PlanState *node = &scan->node.ss.ps;
	TagCondition *tags = &scan->predicate.condition;
	Demand *demand = &scan->demand;
	bool null;

	*demand = (Demand){.is_similarity = scan->key->is_similarity, .descends = scan->key->scale < 0};
	evaluate_limit(scan);
	if (!evaluate_tests(scan->tests, node, tags))
		return WAY_ENDED;
	if (!has_usable_probe(scan, &null))
		return null && !scan->options.is_ordered ? WAY_ENDED : WAY_ORDINARY;
	if (!key_evaluate_terms(scan->key, node) || (scan->all_hide && scan->options.query_may_discard))
		return WAY_ORDINARY;

	scan->predicate.excludes_hidden = scan->tests_hidden_rows && condition_fits(tags);
	if (!condition_fits(tags))
	{
		resetStringInfo(&tags->steps);
		resetStringInfo(&tags->members);
	}
	demand_set_reach(scan, USUAL_LENGTH_RATIO * demand->probe_norm);
	return WAY_NEAREST;
}
