#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/joininfo.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "optimizer/restrictinfo.h"
#include "utils/typcache.h"

#include "compat.h"
#include "plan/attempt.h"
#include "plan/barrier.h"
#include "plan/kept_plans.h"
#include "plan/lookahead.h"
#include "plan/path.h"
#include "plan/planner.h"
#include "plan/scan_plan.h"
#include "target/query.h"

static planner_hook_type next_planner_hook;
static set_rel_pathlist_hook_type next_relation_hook;
static set_join_pathlist_hook_type next_join_hook;
static create_upper_paths_hook_type next_upper_hook;

/* Of the statement that is being planned; 0 if that began before the library was loaded. */
static int cursor_options;

static bool
is_wanted(const Scanned *scanned, const DistanceKey *key)
{
	return key && (scanned->needs_no_index || list_member_int(scanned->indexed, key->attnum));
}

/* The key by which the first of these sorts near rows first, if it does. */
static DistanceKey *
ordering_key(const Scanned *scanned, List *pathkeys)
{
	PathKey *order = pathkeys ? linitial(pathkeys) : NULL;
	ListCell *cell;

	foreach(cell, order ? order->pk_eclass->ec_members : NIL)
	{
		EquivalenceMember *member = lfirst(cell);
		DistanceKey *key =
			member->em_is_child
				? NULL
				: match_key(translate_to_child(scanned, member->em_expr), scanned->rel->relid);

		if (is_wanted(scanned, key) && (key->scale < 0) == pathkey_descends(order) &&
		    order->pk_opfamily ==
		        lookup_type_cache(member->em_datatype, TYPECACHE_BTREE_OPFAMILY)->btree_opf)
			return key;
	}
	return NULL;
}

static Relids
other_relations(const Scanned *scanned, Expr *expr)
{
	return bms_difference(pull_varnos(scanned->root, (Node *) expr), scanned->rel->relids);
}

/*
 * Where all other relations are joined first and the LIMIT follows the sort directly, each of their
 * rows can add no more than that many rows to the result.
 */
static bool
limit_holds_for_each_probe(const Scanned *scanned)
{
	const PlannerInfo *root = scanned->root;
	const Query *query = root->parse;
	ListCell *cell;

	if (root->join_info_list || !bms_is_empty(scanned->rel->lateral_referencers))
		return false;
	foreach(cell, scanned->rel->joininfo)
		if (!join_clause_is_movable_to(lfirst(cell), scanned->rel))
			return false;
	return root->query_pathkeys == root->sort_pathkeys && !query->distinctClause &&
	       !query->hasTargetSRFs && !root->hasHavingQual && !root->rowMarks &&
	       !root->placeholder_list;
}

static bool
offer_ordered(const Scanned *scanned)
{
	PlannerInfo *root = scanned->root;
	ScanGoal goal = {ordering_key(scanned, root->query_pathkeys)};

	/* The scan would raise the error even for a row that the join discards. */
	if (!goal.key || (goal.key->may_overflow && is_joined(scanned)))
		return false;
	goal.order = linitial(root->query_pathkeys);

	/* The server may sort all that a scan returns, so it ends at the limit wherever it can. */
	ScanGoal limited = {goal.key, goal.order, .ends_at_limit = true};
	bool limit_holds = root->parse->limitCount && limit_holds_for_each_probe(scanned);

	if (bms_is_empty(other_relations(scanned, goal.key->expr)))
		return (limit_holds && !is_joined(scanned) && add_face_path(scanned, limited)) ||
		       add_face_path(scanned, goal);
	limited.outer = bms_difference(root->all_baserels, scanned->rel->relids);
	return limit_holds && scanned->rel->reloptkind == RELOPT_BASEREL &&
	       add_face_path(scanned, limited);
}

static DistanceKey *
threshold_key(const Scanned *scanned, const RestrictInfo *condition)
{
	Expr *limit;
	DistanceKey *key = match_threshold(condition->clause, scanned->rel->relid, &limit);

	return is_wanted(scanned, key) ? key : NULL;
}

/*
 * The planner expects a third of all rows to pass any inequality, and so that a sequential scan
 * meets a match at once. A search for a stranger meets none. A join is not planned for a single
 * row, since it would scan its other side again for each further one.
 */
static void
expect_few_matches(const Scanned *scanned)
{
	RelOptInfo *rel = scanned->rel;
	ListCell *cell;

	rel->rows = Min(rel->rows, is_joined(scanned) ? USUAL_MATCHES : 1);
	foreach(cell, list_concat_copy(rel->pathlist, rel->partial_pathlist))
		((Path *) lfirst(cell))->rows = Min(((Path *) lfirst(cell))->rows, rel->rows);
}

static bool
offer_threshold(const Scanned *scanned)
{
	const PlannerInfo *root = scanned->root;
	bool is_cursor = (cursor_options & CURSOR_OPT_FAST_PLAN) ||
	                 (root->tuple_fraction > 0 && root->tuple_fraction < 1 && !root->parent_root &&
	                  !root->parse->limitCount);
	ListCell *cell;

	/* WHERE CURRENT OF looks for a scan of each partition. */
	if (is_cursor && scanned->entry->inh)
		return false;
	foreach(cell, scanned->rel->baserestrictinfo)
	{
		DistanceKey *key = threshold_key(scanned, lfirst(cell));

		if (!key || !add_face_path(scanned, (ScanGoal){key}))
			continue;
		if (root->tuple_fraction > 0)
			expect_few_matches(scanned);
		return true;
	}
	return false;
}

/*
 * An outer join tests its conditions on the other side alone only after the scan. They may be there
 * to keep out a probe that would be an error.
 */
static bool
probe_may_be_guarded(const Scanned *scanned, const DistanceKey *key)
{
	ListCell *cell;

	if (IsA(key->probe, Var) && exprType((Node *) key->probe) == key->column->vartype &&
	    exprTypmod((Node *) key->probe) == key->column->vartypmod &&
	    (key->column->vartypmod >= 0 || key->metric == METRIC_HAMMING))
		return false;
	foreach(cell, scanned->rel->joininfo)
	{
		Relids used = lfirst_node(RestrictInfo, cell)->clause_relids;

		if (!bms_overlap(used, scanned->rel->relids) &&
		    bms_overlap(used, other_relations(scanned, key->probe)))
			return true;
	}
	return false;
}

/* The server would join such a relation first, and so may never measure rows of another length. */
static bool
rows_may_be_guarded(const Scanned *scanned, const DistanceKey *key)
{
	PlannerInfo *root = scanned->root;
	Relids third = bms_difference(root->all_baserels, pull_varnos(root, (Node *) key->expr));

	if (key->column->vartypmod >= 0 || key->metric == METRIC_HAMMING)
		return false;
	for (int relid = -1; (relid = bms_next_member(third, relid)) >= 0;)
	{
		RelOptInfo *other = root->simple_rel_array[relid];

		if (other->baserestrictinfo && have_relevant_joinclause(root, scanned->rel, other))
			return true;
	}
	return false;
}

static void
offer_joins(const Scanned *scanned)
{
	ListCell *cell;

	foreach(cell, scanned->rel->reloptkind == RELOPT_BASEREL ? scanned->rel->joininfo : NIL)
	{
		RestrictInfo *condition = lfirst(cell);
		DistanceKey *key = threshold_key(scanned, condition);

		if (key && join_clause_is_movable_to(condition, scanned->rel) &&
		    !probe_may_be_guarded(scanned, key) && !rows_may_be_guarded(scanned, key) &&
		    add_face_path(scanned, (ScanGoal){key, .outer = bms_difference(condition->clause_relids,
		                                                                   scanned->rel->relids)}))
			condition->norm_selec = condition->outer_selec = 1 / Max(scanned->tuples, 1);
	}
}

/*
 * Above a partitioned table that stands alone, the planner throws the table's paths away and builds
 * them again from the partitions'. A negative count makes it pass for unpartitioned until then.
 */
static void
flip_partition_count(RelOptInfo *rel)
{
	rel->nparts = -1 - rel->nparts;
}

static void
offer_relation_paths(PlannerInfo *root, RelOptInfo *rel, Index relid, RangeTblEntry *entry)
{
	Scanned scanned;

	if (next_relation_hook)
		next_relation_hook(root, rel, relid, entry);
	if (!enable_indexscan ||
	    !describe_scanned(&scanned, root, rel, cursor_options & CURSOR_OPT_FACE_SEARCH))
		return;

	bool is_offered = offer_ordered(&scanned);

	is_offered |= offer_threshold(&scanned);
	offer_joins(&scanned);
	if (is_offered && IS_PARTITIONED_REL(rel) && bms_equal(rel->relids, root->all_baserels))
		flip_partition_count(rel);
}

static void
restore_partition_count(const PlannerInfo *root)
{
	int relid;

	if (bms_get_singleton_member(root->all_baserels, &relid) &&
	    root->simple_rel_array[relid]->nparts < -1)
		flip_partition_count(root->simple_rel_array[relid]);
}

static void
finish_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
                   RelOptInfo *output, void *extra)
{
	ListCell *cell;

	restore_partition_count(root);
	/* The ordered scans that stand in for min() and max() have no upper stages of their own. */
	foreach(cell, root->minmax_aggs)
		restore_partition_count(((MinMaxAggInfo *) lfirst(cell))->subroot);
	if (next_upper_hook)
		next_upper_hook(root, stage, input, output, extra);
	if (stage == UPPERREL_ORDERED)
		add_attempts(root, output);
}

static void
offer_join_paths(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer, RelOptInfo *inner,
                 JoinType type, JoinPathExtraData *extra)
{
	if (next_join_hook)
		next_join_hook(root, join, outer, inner, type, extra);
	add_lookahead(root, join->pathlist);
	add_lookahead(root, join->partial_pathlist);
}

static PlannedStmt *
plan_query(Query *query, const char *text, int options, ParamListInfo parameters)
{
	int outer_options = cursor_options;
	PlannedStmt *plan;

	PG_TRY();
	{
		cursor_options = options;
		if (options & CURSOR_OPT_FACE_SEARCH)
			lift_barrier_if_safe(query);
		plan = (next_planner_hook ? next_planner_hook : standard_planner)(query, text, options,
		                                                                  parameters);
	}
	PG_FINALLY();
	{
		cursor_options = outer_options;
	}
	PG_END_TRY();
	return plan;
}

void
install_planner_hooks(void)
{
	RegisterCustomScanMethods(&face_scan_methods);
	RegisterCustomScanMethods(&lookahead_methods);
	RegisterCustomScanMethods(&attempt_methods);
	install_definer_hook();
	next_planner_hook = planner_hook;
	planner_hook = plan_query;
	next_relation_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = offer_relation_paths;
	next_join_hook = set_join_pathlist_hook;
	set_join_pathlist_hook = offer_join_paths;
	next_upper_hook = create_upper_paths_hook;
	create_upper_paths_hook = finish_upper_paths;
}
