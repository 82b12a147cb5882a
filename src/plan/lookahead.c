#include "postgres.h"

#include "executor/executor.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/memutils.h"

#include "compat.h"
#include "plan/lookahead.h"
#include "plan/nodes.h"
#include "plan/values.h"

/* The first row is read alone, so that a query that needs few does not wait for many. */
#define GROWTH 16
/* Past this many, a probe's share of a pass over the codes no longer falls. */
#define MOST_ROWS 1024

typedef struct Lookahead
{
	CustomScanState node;
	ExprState *probe;
	Metric metric;
	int param;
	ProbeBatch batch;

	MemoryContext context; /* of the rows and their probes */
	TupleTableSlot *slot;
	bool is_exhausted;
	int capacity;
	int count;
	int next;
	MinimalTuple rows[MOST_ROWS];
	int places[MOST_ROWS];
} Lookahead;

static PlanState *
input_of(const Lookahead *ahead)
{
	return linitial(ahead->node.custom_ps);
}

static void
rewind_rows(Lookahead *ahead)
{
	ahead->is_exhausted = false;
	ahead->capacity = 1;
	ahead->count = ahead->next = 0;
	ahead->batch.current = NOT_ANNOUNCED;
}

static void
begin(CustomScanState *node, EState *estate, int flags)
{
	Lookahead *ahead = (Lookahead *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	/* The join's cost is the engine's time, which compiling the plan would only add to. */
	estate->es_jit_flags = PGJIT_NONE;
	node->custom_ps = list_make1(ExecInitNode(linitial(plan->custom_plans), estate, flags));
	ahead->probe = ExecInitExpr(linitial(plan->custom_exprs), &node->ss.ps);
	ahead->param = linitial_int(plan->custom_private);
	ahead->metric = lsecond_int(plan->custom_private);
	ahead->slot =
		ExecInitExtraTupleSlot(estate, ExecGetResultType(input_of(ahead)), &TTSOpsMinimalTuple);
	ahead->context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec lookahead", ALLOCSET_DEFAULT_SIZES);
	rewind_rows(ahead);
}

/* Returns the probe's place in the batch. */
static int
announce(Lookahead *ahead, StringInfo values)
{
	ExprContext *expressions = ahead->node.ss.ps.ps_ExprContext;
	MemoryContext caller = MemoryContextSwitchTo(expressions->ecxt_per_tuple_memory);
	ProbeBatch *batch = &ahead->batch;
	Shape shape;
	bool null;
	Datum datum = ExecEvalExpr(ahead->probe, expressions, &null);
	void *value =
		null ? NULL : read_probe_datum(datum, exprType((Node *) ahead->probe->expr), &shape);

	MemoryContextSwitchTo(caller);
	if (!value || (batch->count > 0 && shape.dims != batch->shape.dims) ||
	    !value_has_distance(ahead->metric, value, shape))
		return NOT_ANNOUNCED;
	batch->shape = shape;
	appendBinaryStringInfo(values, value, (int) value_bytes(shape));
	return batch->count++;
}

static void
read_ahead(Lookahead *ahead)
{
	size_t bytes = 0;
	StringInfoData values;

	ExecClearTuple(ahead->slot);
	MemoryContextReset(ahead->context);

	MemoryContext caller = MemoryContextSwitchTo(ahead->context);

	initStringInfo(&values);
	MemoryContextSwitchTo(caller);
	ahead->count = ahead->next = ahead->batch.count = 0;
	while (ahead->count < ahead->capacity && bytes < (size_t) work_mem * 1024)
	{
		TupleTableSlot *row = ExecProcNode(input_of(ahead));

		ahead->is_exhausted = TupIsNull(row);
		if (ahead->is_exhausted)
			break;
		MemoryContextSwitchTo(ahead->context);
		ahead->rows[ahead->count] = ExecCopySlotMinimalTuple(row);
		MemoryContextSwitchTo(caller);
		bytes += ahead->rows[ahead->count]->t_len;
		(void) show_input_row(&ahead->node, row);
		ahead->places[ahead->count++] =
			ahead->batch.is_refused ? NOT_ANNOUNCED : announce(ahead, &values);
	}
	ahead->batch.serial++;
	ahead->batch.values = values.data;
	ahead->capacity = ahead->batch.is_refused ? 1 : Min(ahead->capacity * GROWTH, MOST_ROWS);
}

static TupleTableSlot *
next_row(CustomScanState *node)
{
	Lookahead *ahead = (Lookahead *) node;

	if (ahead->next == ahead->count && !ahead->is_exhausted)
		read_ahead(ahead);
	if (ahead->next == ahead->count)
		return NULL;
	ahead->batch.current = ahead->places[ahead->next];
	/* Each time, since both plans of an attempt may have a node for this parameter. */
	node->ss.ps.state->es_param_exec_vals[ahead->param].value = PointerGetDatum(&ahead->batch);
	ExecStoreMinimalTuple(ahead->rows[ahead->next++], ahead->slot, false);
	return project_shown_row(node, show_input_row(node, ahead->slot));
}

static void
rescan(CustomScanState *node)
{
	rewind_rows((Lookahead *) node);
	rescan_child(&node->ss.ps, input_of((Lookahead *) node));
}

static void
end(CustomScanState *node)
{
	ExecEndNode(input_of((Lookahead *) node));
}

static const CustomExecMethods execution_methods = {"Face Probes", begin, next_row, end, rescan};

static Node *
create_state(CustomScan *plan)
{
	Lookahead *ahead = (Lookahead *) newNode(sizeof *ahead, T_CustomScanState);

	ahead->node.methods = &execution_methods;
	return (Node *) ahead;
}

const CustomScanMethods lookahead_methods = {"Face Probes", create_state};
