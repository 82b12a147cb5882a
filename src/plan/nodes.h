/* Small steps that the executor nodes share. */
#ifndef FACEVEC_PLAN_NODES_H
#define FACEVEC_PLAN_NODES_H

#include "executor/executor.h"
#include "tcop/pquery.h"

#include "common/search_protocol.h"
#include "plan/scan_plan.h"

/* Points a virtual slot at as many of another's columns as it has. */
static inline TupleTableSlot *
store_leading_columns(TupleTableSlot *into, TupleTableSlot *from)
{
	int count = into->tts_tupleDescriptor->natts;

	ExecClearTuple(into);
	slot_getsomeattrs(from, count);
	memcpy(into->tts_values, from->tts_values, count * sizeof(Datum));
	memcpy(into->tts_isnull, from->tts_isnull, count * sizeof(bool));
	return ExecStoreVirtualTuple(into);
}

/* For a node that passes its input's rows on: makes one the row that expressions read. */
static inline TupleTableSlot *
show_input_row(CustomScanState *node, TupleTableSlot *row)
{
	ResetExprContext(node->ss.ps.ps_ExprContext);
	node->ss.ps.ps_ExprContext->ecxt_scantuple = node->ss.ss_ScanTupleSlot;
	return store_leading_columns(node->ss.ss_ScanTupleSlot, row);
}

static inline TupleTableSlot *
project_shown_row(CustomScanState *node, TupleTableSlot *row)
{
	return node->ss.ps.ps_ProjInfo ? ExecProject(node->ss.ps.ps_ProjInfo) : row;
}

/* What a node higher up has left for this one, if anything. */
static inline void *
left_in_param(const CustomScanState *node, int param)
{
	return param == NO_PARAM ? NULL
	                         : DatumGetPointer(node->ss.ps.state->es_param_exec_vals[param].value);
}

/* NULL for no expression. */
static inline NullableDatum
evaluate_if_any(ExprState *state, ExprContext *expressions)
{
	NullableDatum result = {.isnull = true};

	if (state)
		result.value = ExecEvalExprSwitchContext(state, expressions, &result.isnull);
	return result;
}

/* The rows that LIMIT and OFFSET read, or WANT_ALL. The server's Limit refuses negative ones. */
static inline uint64
limit_with_offset(ExprState *limit, ExprState *offset, ExprContext *expressions)
{
	NullableDatum count = evaluate_if_any(limit, expressions);
	NullableDatum skipped = evaluate_if_any(offset, expressions);

	if (count.isnull)
		return WANT_ALL;
	return (uint64) Max(DatumGetInt64(count.value), 0) +
	       (skipped.isnull ? 0 : (uint64) Max(DatumGetInt64(skipped.value), 0));
}

/* These nodes run their children again for each rescan, and only forwards. */
#define CHILD_FLAGS(flags) ((flags) & ~(EXEC_FLAG_REWIND | EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK))

/*
 * A child that is seldom needed is otherwise set up late. But its transaction can run DDL while a
 * cursor waits, which the server refuses only for relations that are open.
 */
static inline bool
may_be_in_cursor(void)
{
	return ActivePortal && ActivePortal->name[0] != '\0';
}

/*
 * Two plans for the same rows share their subplans and CTEs, and only the first to use one after a
 * change of parameters hears of it. So the other is told again that all its parameters have
 * changed.
 */
static inline void
outdate(PlanState *node)
{
	node->chgParam = bms_add_members(node->chgParam, node->plan->extParam);
}

/* The server passes changed parameters on to an ordinary node's children, but not to these. */
static inline void
rescan_child(PlanState *parent, PlanState *child)
{
	if (parent->chgParam)
		UpdateChangedParamSet(child, parent->chgParam);
	if (!child->chgParam)
		ExecReScan(child);
}

#endif
