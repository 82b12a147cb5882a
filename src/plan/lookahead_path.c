/* Finds the nested loops that feed a face scan, and plans the lookahead node into them. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "compat.h"
#include "plan/face_path.h"
#include "plan/lookahead.h"
#include "plan/path_tree.h"

typedef struct Feed
{
	Node *probe;
	Metric metric;
	int batch_param;
} Feed;

static Node *
parameters_to_columns(Node *node, List *parameters)
{
	ListCell *cell;

	if (!node)
		return NULL;
	foreach(cell, IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXEC ? parameters : NIL)
		if (lfirst_node(PlannerParamItem, cell)->paramId == ((Param *) node)->paramid)
			return copyObject(lfirst_node(PlannerParamItem, cell)->item);
	return expression_tree_mutator(node, parameters_to_columns, parameters);
}

static bool
find_feed(Path *path, Feed *feed)
{
	const FacePath *face = face_path_of(path);

	if (face)
	{
		*feed = (Feed){(Node *) face->goal.key->probe, face->goal.key->metric,
		               face->options.batch_param};
		return feed->batch_param != NO_PARAM;
	}
	if (!first_input(path) || !find_feed(first_input(path), feed))
		return false;
	if (!IsA(path, SubqueryScanPath))
		return true;
	feed->probe = parameters_to_columns(feed->probe, path->parent->subplan_params);
	/* A condition on the outer row alone may keep the subquery from a probe that is an error. */
	return IsA(feed->probe, Var) || !path->parent->subroot->hasPseudoConstantQuals;
}

static bool
gives_probe(const Path *outer, Node *probe)
{
	List *columns = pull_var_clause(probe, PVC_INCLUDE_PLACEHOLDERS);

	return columns && !list_difference(columns, outer->pathtarget->exprs) &&
	       !contains_parameter(probe, &(ParamKind){PARAM_EXEC});
}

static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
          List *children)
{
	const Feed *feed = linitial(path->custom_private);
	CustomScan *plan = makeNode(CustomScan);

	plan->scan.plan.targetlist = tlist;
	plan->custom_plans = children;
	plan->custom_scan_tlist = copyObject(((Plan *) linitial(children))->targetlist);
	plan->custom_exprs = list_make1(copyObject(feed->probe));
	plan->custom_private = list_make2_int(feed->batch_param, feed->metric);
	plan->methods = &lookahead_methods;
	return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {"Face Probes", make_plan};

void
add_lookahead(PlannerInfo *root, List *paths)
{
	ListCell *cell;

	foreach(cell, paths)
	{
		JoinPath *join = lfirst(cell);
		Feed feed;

		if (!IsA(join, NestPath) || !join->innerjoinpath->param_info ||
		    (IsA(join->outerjoinpath, CustomPath) &&
		     ((CustomPath *) join->outerjoinpath)->methods == &path_methods) ||
		    !find_feed(join->innerjoinpath, &feed) || !gives_probe(join->outerjoinpath, feed.probe))
			continue;
		/* Rows that are read ahead in vain must have no effect. */
		if (root->tuple_fraction > 0 && contain_volatile_functions((Node *) root->parse))
			return;

		CustomPath *path = path_over(join->outerjoinpath, &path_methods);

		path->custom_private = list_make1(memcpy(palloc(sizeof feed), &feed, sizeof feed));
		join->outerjoinpath = &path->path;
	}
}
