/* Small steps that both executor nodes take. */
#ifndef FACEVEC_PLAN_NODES_H
#define FACEVEC_PLAN_NODES_H

#include "executor/executor.h"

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
