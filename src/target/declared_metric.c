/* A function such as avg() drops its argument's type modifier, so the view's query is traced. */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/prs2lock.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "target/declared_metric.h"
#include "type/storage.h"

typedef struct Trace
{
	List *queries; /* the innermost first */
	List *views;   /* that are being traced, since a view can be redefined to read itself */
	Bitmapset **metrics;
} Trace;

static bool trace_expression(Node *node, Trace *trace);

static Metric
type_metric(Oid type, int32 typmod)
{
	const Storage *storage = storage_of(type, &typmod);

	return storage && storage->declared_metric ? storage->declared_metric(typmod) : METRIC_NONE;
}

/* The range table of a UNION holds its branches. */
static void
trace_query(Query *query, AttrNumber column, Trace trace)
{
	TargetEntry *entry =
		get_tle_by_resno(query->returningList ? query->returningList : query->targetList, column);
	ListCell *cell;

	check_stack_depth();
	trace.queries = lcons(query, list_copy(trace.queries));
	if (entry && !query->setOperations)
		(void) trace_expression((Node *) entry->expr, &trace);
	foreach(cell, query->setOperations ? query->rtable : NIL)
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_SUBQUERY)
			trace_query(lfirst_node(RangeTblEntry, cell)->subquery, column, trace);
}

static void
trace_view(Oid relid, AttrNumber column, Trace trace)
{
	char kind = get_rel_relkind(relid);

	if ((kind != RELKIND_VIEW && kind != RELKIND_MATVIEW) || list_member_oid(trace.views, relid))
		return;

	Relation view = relation_open(relid, AccessShareLock);

	trace.queries = NIL;
	trace.views = lappend_oid(list_copy(trace.views), relid);
	for (int i = 0; i < view->rd_rules->numLocks; i++)
		if (view->rd_rules->rules[i]->event == CMD_SELECT)
			trace_query(linitial(view->rd_rules->rules[i]->actions), column, trace);
	relation_close(view, NoLock);
}

static void
trace_common_table(const RangeTblEntry *source, AttrNumber column, Trace trace)
{
	ListCell *cell;

	trace.queries = list_copy_tail(trace.queries, (int) source->ctelevelsup);
	foreach(cell, linitial_node(Query, trace.queries)->cteList)
		if (strcmp(lfirst_node(CommonTableExpr, cell)->ctename, source->ctename) == 0)
			trace_query((Query *) lfirst_node(CommonTableExpr, cell)->ctequery, column, trace);
}

static void
trace_column(const Var *var, Trace trace)
{
	trace.queries = list_copy_tail(trace.queries, (int) var->varlevelsup);

	RangeTblEntry *source = rt_fetch(var->varno, linitial_node(Query, trace.queries)->rtable);
	ListCell *cell;

	if (source->rtekind == RTE_RELATION)
		trace_view(source->relid, var->varattno, trace);
	else if (source->rtekind == RTE_SUBQUERY)
		trace_query(source->subquery, var->varattno, trace);
	else if (source->rtekind == RTE_CTE && !source->self_reference)
		trace_common_table(source, var->varattno, trace);
	else if (source->rtekind == RTE_JOIN)
		(void) trace_expression(list_nth(source->joinaliasvars, var->varattno - 1), &trace);
#if PG_VERSION_NUM >= 180000
	else if (source->rtekind == RTE_GROUP)
		(void) trace_expression(list_nth(source->groupexprs, var->varattno - 1), &trace);
#endif
	foreach(cell, source->functions)
		(void) trace_expression(lfirst_node(RangeTblFunction, cell)->funcexpr, &trace);
	foreach(cell, source->values_lists)
		(void) trace_expression(list_nth(lfirst(cell), var->varattno - 1), &trace);
}

static bool
trace_expression(Node *node, Trace *trace)
{
	if (!node || IsA(node, SortGroupClause) ||
	    (IsA(node, TargetEntry) && ((TargetEntry *) node)->resjunk))
		return false;
	if (IsA(node, List) || IsA(node, TargetEntry) || IsA(node, CaseWhen))
		return expression_tree_walker(node, trace_expression, trace);
	/* A vector that only decides a condition or gives a number passes nothing on. */
	if (get_typbyval(exprType(node)))
		return false;

	Metric metric = type_metric(exprType(node), exprTypmod(node));

	if (metric != METRIC_NONE)
		*trace->metrics = bms_add_member(*trace->metrics, metric);
	else if (IsA(node, Var) && ((Var *) node)->varattno > 0)
		trace_column((Var *) node, *trace);
	else if (IsA(node, SubLink))
		trace_query((Query *) ((SubLink *) node)->subselect, 1, *trace);
	else
		return expression_tree_walker(node, trace_expression, trace);
	return false;
}

Metric
declared_metric(Relation relation, AttrNumber attnum)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), attnum - 1);
	Metric metric = type_metric(column->atttypid, column->atttypmod);
	Bitmapset *metrics = NULL;

	if (metric != METRIC_NONE || !relation->rd_rules)
		return metric;
	trace_view(RelationGetRelid(relation), attnum, (Trace){.metrics = &metrics});
	if (bms_membership(metrics) == BMS_MULTIPLE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("column \"%s\" derives from columns of different metrics",
		               NameStr(column->attname)),
		        errhint("Choose one with metric => 'l2' or 'cosine'."));
	return metrics ? (Metric) bms_singleton_member(metrics) : METRIC_NONE;
}
