#include "postgres.h"

#include "commands/explain.h"
#include "miscadmin.h"
#include "utils/tuplestore.h"

#include "compat.h"
#include "plan/attempt.h"
#include "plan/nodes.h"

typedef struct AttemptNode
{
	CustomScanState node;
	int executor_flags;
	ExprState *limit;
	ExprState *offset;
	Attempt attempt;

	PlanState *ordinary; /* set up only if it is needed */
	PlanState *chosen;   /* gives the rows after those held; NULL until the attempt is decided */
	bool is_exhausted;
	Tuplestorestate *held;
	TupleTableSlot *slot;
	uint64 failures;
} AttemptNode;

static CustomScan *
plan_of(const AttemptNode *own)
{
	return (CustomScan *) own->node.ss.ps.plan;
}

static PlanState *
add_child(AttemptNode *own)
{
	Plan *plan = list_nth(plan_of(own)->custom_plans, list_length(own->node.custom_ps));
	PlanState *child = ExecInitNode(plan, own->node.ss.ps.state, own->executor_flags);

	own->node.custom_ps = lappend(own->node.custom_ps, child);
	return child;
}

static void
begin(CustomScanState *node, EState *estate, int flags)
{
	AttemptNode *own = (AttemptNode *) node;

	unpack_options(&own->attempt.options, sizeof(AttemptOptions),
	               linitial(plan_of(own)->custom_private));
	own->executor_flags = CHILD_FLAGS(flags);
	own->limit = ExecInitExpr(linitial(plan_of(own)->custom_exprs), &node->ss.ps);
	own->offset = ExecInitExpr(lsecond(plan_of(own)->custom_exprs), &node->ss.ps);
	own->held = tuplestore_begin_heap(false, false, work_mem);
	own->slot =
		ExecInitExtraTupleSlot(estate, ExecGetResultType(add_child(own)), &TTSOpsMinimalTuple);
	if (may_be_in_cursor() && !(flags & EXEC_FLAG_EXPLAIN_ONLY))
		own->ordinary = add_child(own);
	estate->es_param_exec_vals[own->attempt.options.param].value = PointerGetDatum(&own->attempt);
}

/* The server's Limit tells a sort below it how many rows to keep, but not through this node. */
static void
choose(AttemptNode *own, PlanState *child, uint64 limit)
{
	own->chosen = child;
	own->is_exhausted = false;
	if (own->attempt.options.is_bounded)
		ExecSetTupleBound(limit > PG_INT64_MAX ? -1 : (int64) limit, child);
}

static TupleTableSlot *
read_chosen(AttemptNode *own)
{
	TupleTableSlot *row = own->is_exhausted ? NULL : ExecProcNode(own->chosen);

	own->is_exhausted = TupIsNull(row);
	return own->is_exhausted ? NULL : row;
}

static void
decide(AttemptNode *own)
{
	uint64 limit = limit_with_offset(own->limit, own->offset, own->node.ss.ps.ps_ExprContext);
	uint64 needed = limit == WANT_ALL ? (uint64) own->attempt.options.rows_needed : limit;
	TupleTableSlot *row;

	choose(own, linitial(own->node.custom_ps), limit);
	/* When a locked row is tested again, each scan gives its row once, so only one child runs. */
	own->attempt.is_open = !own->node.ss.ps.state->es_epq_active;
	own->attempt.has_failed = false;
	for (; needed > 0 && (row = read_chosen(own)) && !own->attempt.has_failed; needed--)
		tuplestore_puttupleslot(own->held, row);
	own->attempt.is_open = false;
	if (!own->attempt.has_failed)
		return;

	own->failures++;
	tuplestore_clear(own->held);
	if (!own->ordinary)
		own->ordinary = add_child(own);
	outdate(own->ordinary);
	choose(own, own->ordinary, limit);
}

static TupleTableSlot *
next_row(CustomScanState *node)
{
	AttemptNode *own = (AttemptNode *) node;

	if (!own->chosen)
		decide(own);

	TupleTableSlot *row =
		tuplestore_gettupleslot(own->held, true, false, own->slot) ? own->slot : read_chosen(own);

	return row ? project_shown_row(node, show_input_row(node, row)) : NULL;
}

static void
rescan(CustomScanState *node)
{
	AttemptNode *own = (AttemptNode *) node;
	ListCell *cell;

	if (own->chosen && own->chosen == own->ordinary)
		outdate(linitial(node->custom_ps));
	own->chosen = NULL;
	ExecClearTuple(own->slot);
	tuplestore_clear(own->held);
	foreach(cell, node->custom_ps)
		rescan_child(&node->ss.ps, lfirst(cell));
}

static void
end(CustomScanState *node)
{
	ListCell *cell;

	tuplestore_end(((AttemptNode *) node)->held);
	foreach(cell, node->custom_ps)
		ExecEndNode(lfirst(cell));
}

static void
explain(CustomScanState *node, List *ancestors, ExplainState *output)
{
	uint64 failures = ((AttemptNode *) node)->failures;

	if (failures > 0)
		ExplainPropertyUInteger("Ordinary Scans", NULL, failures, output);
}

static const CustomExecMethods execution_methods = {
	ATTEMPT_NAME, begin, next_row, end, rescan, .ExplainCustomScan = explain};

static Node *
create_state(CustomScan *plan)
{
	AttemptNode *own = (AttemptNode *) newNode(sizeof *own, T_CustomScanState);

	own->node.methods = &execution_methods;
	return (Node *) own;
}

const CustomScanMethods attempt_methods = {ATTEMPT_NAME, create_state};
