#include "postgres.h"

#include <float.h>

#include "access/table.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"

#include "compat.h"
#include "plan/conditions.h"
#include "heap/spec.h"
#include "plan/face_path.h"
#include "plan/kept_plans.h"

/* A guess for a column that declares none. */
#define USUAL_DIMS 256

/* A condition that keeps this share of the rows costs less after the fetch than a broken batch. */
#define MILD_SELECTIVITY 0.25

static const CustomPathMethods path_methods = {SCAN_NAME, make_scan_plan};

/* Whether the condition bounds a key that stands in this relation to the scan's. */
static bool
is_threshold(const FacePath *face, Expr *condition,
             bool (*relation)(const DistanceKey *, const DistanceKey *))
{
	Expr *limit;
	DistanceKey *key = match_threshold(condition, face->scanned.rel->relid, &limit);

	return key && relation(key, face->goal.key);
}

static double
selectivity_of(const FacePath *face, RestrictInfo *condition)
{
	return clause_selectivity(face->scanned.root, (Node *) condition,
	                          (int) face->scanned.rel->relid, JOIN_INNER, NULL);
}

static bool
changes_by_outer_row(const FacePath *face, Node *expr)
{
	PlannerInfo *root = face->scanned.root;

	return !bms_is_subset(pull_varnos(root, expr), face->scanned.rel->relids) ||
	       (root->parent_root && contains_parameter(expr, &(ParamKind){PARAM_EXEC}));
}

ConditionUse
condition_use(const FacePath *face, RestrictInfo *condition)
{
	bool is_policy = has_policy(&face->scanned) &&
	                 condition->security_level < face->scanned.root->qual_security_level;

	if (is_policy || (face->hides_by_any_condition &&
	                  !is_threshold(face, condition->clause, keys_share_distance)))
		return USE_TO_HIDE;
	if (face->options.batch_param != NO_PARAM &&
	    changes_by_outer_row(face, (Node *) condition->clause) &&
	    selectivity_of(face, condition) >= MILD_SELECTIVITY)
		return USE_AFTER_FETCH;
	return USE_IN_ENGINE;
}

/*
 * Partitions share a subplan, but each hashes its rows for itself. When an outer row changes them,
 * only the first to look is told, and face scans look late.
 */
static bool
may_keep_stale_hash(const Scanned *scanned, const RestrictInfo *condition)
{
	return scanned->root->parent_root && scanned->rel->reloptkind != RELOPT_BASEREL &&
	       has_hashed_subplan((Node *) condition->clause, NULL);
}

/* A row may be tested twice, or by another plan than was begun, so no condition may be volatile. */
static bool
study_conditions(FacePath *face, List *conditions, TupleDesc columns)
{
	TagCondition tags;
	ListCell *cell;

	condition_init(&tags);
	foreach(cell, conditions)
	{
		RestrictInfo *condition = lfirst(cell);

		if (condition->pseudoconstant)
			continue;
		if (contain_volatile_functions((Node *) condition) ||
		    !subplans_are_stable((Node *) condition->clause, face->scanned.root) ||
		    may_keep_stale_hash(&face->scanned, condition))
			return false;

		ConditionUse use = condition_use(face, condition);

		if (use != USE_AFTER_FETCH &&
		    test_is_exact(
				compile_test(condition->clause, face->scanned.rel->relid, columns, &tags)))
			face->engine_share *= selectivity_of(face, condition);
		else if (use == USE_TO_HIDE)
			return false;
		else if (is_threshold(face, condition->clause, keys_are_alike))
			face->has_threshold = true;
		else
			face->options.selectivity *= Min(selectivity_of(face, condition), 1 - DBL_EPSILON);
	}
	return true;
}

/* Rows of other lengths must reach a join unmeasured, which a merge of children would not allow. */
static bool
study_relation(FacePath *face, ParamPathInfo *parameters)
{
	const Scanned *scanned = &face->scanned;
	Relation table = table_open(scanned->entry->relid, NoLock);
	ScanSpec spec;

	spec_init(&spec, table, face->goal.key->attnum);
	face->shape = spec.dims_declared ? spec.shape : FLOAT_SHAPE(USUAL_DIMS);

	bool is_possible =
		(spec.dims_declared || !face->goal.order || !face->options.is_joined ||
	     scanned->rel->reloptkind == RELOPT_BASEREL) &&
		study_conditions(face,
	                     list_concat_copy(scanned->rel->baserestrictinfo,
	                                      parameters ? parameters->ppi_clauses : NIL),
	                     RelationGetDescr(table));

	table_close(table, NoLock);
	return is_possible;
}

bool
may_end_early(const FacePath *face)
{
	const PlannerInfo *root = face->scanned.root;

	return face->goal.order ||
	       (!root->query_pathkeys && !root->parse->hasAggs && !face->goal.outer);
}

Node *
usable_limit(const FacePath *face, Node *limit)
{
	const Query *query = face->scanned.root->parse;

	if (!query->limitCount || !may_end_early(face) || query->hasAggs || query->groupClause ||
	    query->groupingSets || query->hasWindowFuncs)
		return NULL;
	return is_row_invariant(limit, face->scanned.rel->relid) ? limit : NULL;
}

bool
has_usable_limit(const FacePath *face)
{
	const Query *query = face->scanned.root->parse;

	return usable_limit(face, query->limitCount) &&
	       usable_limit(face, query->limitOffset) == query->limitOffset;
}

/* What a limit, EXISTS or a lone aggregate has made of the rows, no condition can part again. */
static bool
outer_query_may_discard(const PlannerInfo *root)
{
	const Query *query = root->parse;

	if (query->limitCount || !query->targetList ||
	    (query->hasAggs && !query->groupClause && !query->groupingSets))
		return false;
	while ((root = root->parent_root))
	{
		const FromExpr *from = root->parse->jointree;

		if (from->quals || root->parse->havingQual || root->parse->setOperations ||
		    list_length(from->fromlist) > 1 ||
		    (from->fromlist && !IsA(linitial(from->fromlist), RangeTblRef)))
			return true;
	}
	return false;
}

/* A join does not if the other relations only give the probes, and the scan tests its clauses. */
static bool
query_may_discard(const Scanned *scanned, Relids outer)
{
	ListCell *cell;

	if (scanned->root->hasHavingQual || outer_query_may_discard(scanned->root))
		return true;
	foreach(cell, outer ? scanned->rel->joininfo : NIL)
		if (!join_clause_is_movable_to(lfirst(cell), scanned->rel))
			return true;
	return is_joined(scanned) &&
	       !bms_is_subset(scanned->root->all_baserels, bms_union(outer, scanned->rel->relids));
}

bool
add_face_path(const Scanned *scanned, ScanGoal goal)
{
	PlannerInfo *root = scanned->root;
	RelOptInfo *rel = scanned->rel;
	ParamPathInfo *parameters = get_baserel_parampathinfo(root, rel, goal.outer);
	FacePath *face = palloc(sizeof *face);

	*face = (FacePath){*scanned,
	                   goal,
	                   {.is_ordered = goal.order != NULL,
	                    .nulls_first = goal.order && goal.order->pk_nulls_first,
	                    .is_joined = is_joined(scanned) && !goal.ends_at_limit,
	                    .query_may_discard = query_may_discard(scanned, goal.outer),
	                    .ends_at_limit = goal.ends_at_limit,
	                    .batch_param = NO_PARAM,
	                    .attempt_param = NO_PARAM,
	                    .selectivity = 1},
	                   is_read_for_another_role(scanned),
	                   .engine_share = 1};
	if (changes_by_outer_row(face, (Node *) goal.key->probe))
		face->options.batch_param = assign_special_exec_param(root);
	/* Hidden rows that are discarded only after the scan would count those near the probe. */
	if ((face->hides_by_any_condition && face->options.query_may_discard) ||
	    !study_relation(face, parameters) || (goal.ends_at_limit && !has_usable_limit(face)))
		return false;
	if (face->options.query_may_discard)
		reserve_plan_for_own_use();

	/* The server sorts all rows within a threshold better, since it need not carry their faces. */
	if (goal.order && !goal.outer && face->has_threshold && planned_rows_needed(face) == 0)
		return false;

	Path *ordinary = fallback_path(face);

	if (!ordinary)
		return false;

	CustomPath *path = makeNode(CustomPath);

	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.pathtarget = rel->reltarget;
	path->path.param_info = parameters;
	path->path.parallel_safe = ordinary->parallel_safe &&
	                           is_parallel_safe(root, (Node *) goal.key->expr) &&
	                           is_parallel_safe(root, root->parse->limitCount) &&
	                           is_parallel_safe(root, root->parse->limitOffset);
	path->path.pathkeys = goal.order && !goal.outer ? list_make1(goal.order) : NIL;
	path->custom_paths = list_make1(ordinary);
	path->custom_private = list_make1(face);
	path->methods = &path_methods;
	estimate_face_path(face, &path->path, ordinary);
	add_path(rel, &path->path);
	return true;
}

FacePath *
face_path_of(const Path *path)
{
	const CustomPath *custom = (const CustomPath *) path;

	return IsA(path, CustomPath) && custom->methods == &path_methods
	           ? linitial(custom->custom_private)
	           : NULL;
}
