/* Finds the ordered paths that depend on a joined face scan, and puts the attempt node on top. */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"

#include "plan/attempt.h"
#include "plan/conditions.h"
#include "plan/face_path.h"
#include "plan/path_tree.h"

/* The joined face scans that give a path its order. */
static List *
ordering_scans(Path *path)
{
	const FacePath *face = face_path_of(path);
	List *inputs = NIL, *scans = NIL;
	ListCell *cell;

	if (face)
		return face->goal.order && face->options.is_joined ? list_make1(path) : NIL;
	if (IsA(path, MergeAppendPath))
		inputs = ((MergeAppendPath *) path)->subpaths;
	else if (IsA(path, AppendPath))
		inputs = ((AppendPath *) path)->subpaths;
	else if (!IsA(path, SortPath) && first_input(path))
		inputs = list_make1(first_input(path));
	foreach(cell, inputs)
		scans = list_concat(scans, ordering_scans(lfirst(cell)));
	return scans;
}

/*
 * Both plans may read the same rows. The server can make only one plan of a subquery that it has
 * not merged into the query, and EXPLAIN cannot name an aggregate or a window through this node.
 */
static bool
can_be_planned_twice(PlannerInfo *root)
{
	const Query *query = root->parse;

	for (int relid = 1; relid < root->simple_rel_array_size; relid++)
	{
		const RelOptInfo *rel = root->simple_rel_array[relid];

		if (rel && (rel->subroot || rel->fdwroutine))
			return false;
	}
	return !query->hasAggs && !query->hasWindowFuncs && !query->groupingSets &&
	       !contain_volatile_functions((Node *) query) &&
	       subplans_are_stable((Node *) query->targetList, root) &&
	       subplans_are_stable((Node *) query->jointree, root);
}

static Path *
cheapest_ordinary(List *paths)
{
	Path *best = NULL;
	ListCell *cell;

	foreach(cell, paths)
	{
		Path *path = lfirst(cell);

		if (!ordering_scans(path) && (!best || path->total_cost < best->total_cost))
			best = path;
	}
	return best;
}

static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
          List *children)
{
	CustomScan *plan = makeNode(CustomScan);

	plan->scan.plan.targetlist = tlist;
	plan->custom_plans = children;
	plan->custom_scan_tlist = copyObject(((Plan *) linitial(children))->targetlist);
	plan->custom_private = linitial(path->custom_private);
	plan->custom_exprs = copyObject(lsecond(path->custom_private));
	plan->methods = &attempt_methods;
	return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {ATTEMPT_NAME, make_plan};

/* NULL if even by the estimates the scans would have to give way. */
static Path *
attempt_path(Path *first, Path *ordinary, List *scans, int param)
{
	const FacePath *face = face_path_of(linitial(scans));
	const Query *query = face->scanned.root->parse;
	bool has_limit = has_usable_limit(face);
	AttemptOptions options = {.param = param,
	                          .is_bounded = has_limit &&
	                                        query->limitOption != LIMIT_OPTION_WITH_TIES &&
	                                        !query->hasTargetSRFs && !query->rowMarks,
	                          .rows_needed = planned_rows_needed(face)};
	ListCell *cell;

	if (!estimate_attempt(&options, face, first, ordinary))
		return NULL;
	foreach(cell, scans)
		face_path_of(lfirst(cell))->options.attempt_param = param;

	CustomPath *path = path_over(first, &path_methods);

	path->path.parallel_safe = false;
	path->custom_paths = lappend(path->custom_paths, ordinary);
	path->custom_private = list_make2(
		list_make1(pack_options(&options, sizeof options)),
		list_make2(has_limit ? query->limitCount : NULL, has_limit ? query->limitOffset : NULL));
	return &path->path;
}

void
add_attempts(PlannerInfo *root, RelOptInfo *ordered)
{
	Path *ordinary = NULL;
	int param = NO_PARAM;
	ListCell *cell;

	foreach(cell, root->tuple_fraction > 0 ? ordered->pathlist : NIL)
	{
		List *scans = ordering_scans(lfirst(cell));

		if (!scans)
			continue;
		if (!ordinary)
		{
			if (!can_be_planned_twice(root) || !(ordinary = cheapest_ordinary(ordered->pathlist)))
				return;
			param = assign_special_exec_param(root);
		}
		lfirst(cell) = attempt_path(lfirst(cell), ordinary, scans, param);
		if (!lfirst(cell))
			ordered->pathlist = foreach_delete_current(ordered->pathlist, cell);
	}
}
