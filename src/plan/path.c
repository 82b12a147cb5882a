#include "postgres.h"

#include <float.h>

#include "access/table.h"
#include "catalog/pg_type.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "plan/conditions.h"
#include "plan/path.h"
#include "plan/scan_plan.h"
#include "search/route.h"

/* In cpu_operator_cost: a microsecond of the engine's, beside the server's own scans in memory. */
#define MICROSECOND_COST 400
/* Any more, and a cursor (as postgres_fdw opens on a shard) would rather sort the whole table. */
#define ROW_COST 100
/* A condition may have the cache loaded again, which is not worth it for what a btree does as fast.
 */
#define CONDITION_COST 40000
/* Probes that share a pass over the codes take at most this share of their time alone. */
#define BATCH_SHARE 0.125

/*
 * The scan gives way to its ordinary plan after this share of that plan's time, so that both
 * together take under one and a half times as long. A fetch takes about two units of cost.
 */
#define PATIENCE_SHARE 0.35
#define FETCH_COST 2
/* A first round asks for up to this many, of which few are fetched. */
#define LEAST_PATIENCE 200

/*
 * The server's costs leave out the reading of a value that is stored out of line, which takes about
 * this many microseconds, and one more for so many bytes.
 */
#define TOAST_MICROSECONDS 2
#define TOAST_BYTES_A_MICROSECOND 2000
/* To make up for that, a round is made cheaper, but no cheaper than this share of a scan. */
#define LEAST_ROUND_SHARE (0.5 / USUAL_MATCHES)

/* Guesses: the dimensions of a column that declares none, and the rows of an unknown limit. */
#define USUAL_DIMS 256
#define USUAL_ROWS 100

/* A condition that keeps this share of the rows costs less after the fetch than a broken batch. */
#define MILD_SELECTIVITY 0.25

/* The planner never copies a path's private data, so it can hold pointers. */
typedef struct FacePath
{
	Scanned scanned;
	ScanGoal goal;
	ScanOptions options;
	bool hides_by_any_condition;
	Shape shape;

	/* What the conditions come to. */
	bool has_threshold;
	double engine_share; /* of the rows, after the conditions that the engine tests exactly */
} FacePath;

static Plan *make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist,
                       List *clauses, List *children);

static const CustomPathMethods path_methods = {SCAN_NAME, make_plan};

static bool
is_threshold(const FacePath *face, Expr *condition)
{
	Expr *limit;
	DistanceKey *key = match_threshold(condition, face->scanned.rel->relid, &limit);

	return key && keys_are_alike(key, face->goal.key);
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

static ConditionUse
condition_use(const FacePath *face, RestrictInfo *condition)
{
	bool is_policy = has_policy(&face->scanned) &&
	                 condition->security_level < face->scanned.root->qual_security_level;

	if (is_policy || (face->hides_by_any_condition && !is_threshold(face, condition->clause)))
		return USE_TO_HIDE;
	if (face->options.batch_param != NO_BATCH &&
	    changes_by_outer_row(face, (Node *) condition->clause) &&
	    selectivity_of(face, condition) >= MILD_SELECTIVITY)
		return USE_AFTER_FETCH;
	return USE_IN_ENGINE;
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
		    !subplans_are_stable((Node *) condition->clause, face->scanned.root))
			return false;

		ConditionUse use = condition_use(face, condition);

		if (use != USE_AFTER_FETCH &&
		    test_is_exact(
				compile_test(condition->clause, face->scanned.rel->relid, columns, &tags)))
			face->engine_share *= selectivity_of(face, condition);
		else if (use == USE_TO_HIDE)
			return false;
		else if (is_threshold(face, condition->clause))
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

/* Not so where the server must sort or group all of its rows. */
static bool
may_end_early(const FacePath *face)
{
	const PlannerInfo *root = face->scanned.root;

	return face->goal.order ||
	       (!root->query_pathkeys && !root->parse->hasAggs && !face->goal.outer);
}

/* NULL if the scan cannot evaluate it, or if it says nothing of how many rows the scan returns. */
static Node *
usable_limit(const FacePath *face, Node *limit)
{
	const Query *query = face->scanned.root->parse;

	if (!query->limitCount || !may_end_early(face) || query->hasAggs || query->groupClause ||
	    query->groupingSets || query->hasWindowFuncs)
		return NULL;
	return is_row_invariant(limit, face->scanned.rel->relid) ? limit : NULL;
}

/* What the ordinary plan spends on values that are stored out of line, beyond its cost. */
static Cost
toast_cost(const FacePath *face)
{
	const Scanned *scanned = &face->scanned;
	double bytes = (double) value_bytes(face->shape);

	if (scanned->pages * BLCKSZ >= scanned->tuples * bytes)
		return 0;
	return scanned->tuples * face->engine_share * face->options.selectivity *
	       (TOAST_MICROSECONDS + bytes / TOAST_BYTES_A_MICROSECOND) * MICROSECOND_COST *
	       cpu_operator_cost;
}

static bool
expects_engine(const FacePath *face)
{
	return engine_is_allowed() && face->scanned.is_cacheable;
}

static Cost
round_cost(const FacePath *face, const Path *ordinary)
{
	Cost scan = ordinary->total_cost, round = scan;

	if (expects_engine(face))
		round = engine_round_cost(face->scanned.tuples, face->shape) * MICROSECOND_COST *
		        cpu_operator_cost * (face->options.batch_param == NO_BATCH ? 1 : BATCH_SHARE);
	if (face->engine_share < 1)
		round += CONDITION_COST * cpu_operator_cost;
	return Min(round, Max(round * scan / (scan + toast_cost(face)), scan * LEAST_ROUND_SHARE));
}

/* Where few rows pass after all, the ordinary plan reads few values, so those count only if sure.
 */
static double
patience(const FacePath *face, const Path *ordinary)
{
	Cost time = ordinary->total_cost + (face->options.selectivity < 1 ? 0 : toast_cost(face));

	/* The server's costs share out only the work on rows among workers, not that on pages. */
	if (IsA(ordinary, GatherPath))
		time /= ((const GatherPath *) ordinary)->num_workers + 1;
	return Max(LEAST_PATIENCE, PATIENCE_SHARE * time / FETCH_COST);
}

/* As ScanOptions has it. */
static double
rows_needed(const FacePath *face)
{
	double fraction = face->scanned.root->tuple_fraction;

	if (!face->goal.order && face->goal.outer && needs_one_match(&face->scanned))
		return 1;
	if (!may_end_early(face) || fraction <= 0)
		return 0;
	return fraction >= 1 ? fraction : USUAL_ROWS;
}

static void
estimate(FacePath *face, Path *path, const Path *ordinary)
{
	const PlannerInfo *root = face->scanned.root;
	double selectivity = face->options.selectivity;

	path->rows = path->param_info ? ordinary->rows : face->scanned.rel->rows;
	if (face->has_threshold)
		path->rows = Min(path->rows, USUAL_MATCHES);
	/* The planner takes an unknown limit for a tenth of the rows, and would compile the plan. */
	if (face->goal.ends_at_limit ||
	    (usable_limit(face, root->parse->limitCount) && !IsA(root->parse->limitCount, Const)))
		path->rows = Min(path->rows, root->limit_tuples > 0 ? root->limit_tuples : USUAL_ROWS);

	double fetched =
		Min(path->rows / Max(selectivity, DBL_MIN), face->scanned.tuples * face->engine_share);

	path->startup_cost = round_cost(face, ordinary);
	path->total_cost = path->startup_cost + Max(fetched, 1) * ROW_COST * cpu_operator_cost;
	face->options.patience = patience(face, ordinary);
	face->options.rows_needed = rows_needed(face);
}

/* The path to give way to, or NULL. To be sorted, its rows need the column. */
static Path *
other_way(const FacePath *face)
{
	const Scanned *scanned = &face->scanned;
	RelOptInfo *rel = scanned->rel;
	Path *path = ordinary_path(scanned, face->goal.outer);

	if (path && face->goal.order && !list_member(rel->reltarget->exprs, face->goal.key->column))
	{
		path->pathtarget = copy_pathtarget(rel->reltarget);
		add_column_to_pathtarget(path->pathtarget, (Expr *) face->goal.key->column, 0);
		return scanned->entry->inh ? NULL : path;
	}
	/* Workers pay off only where the ordinary plan is likely to be needed, and is run once. */
	if (!path || face->options.selectivity >= 1 || face->goal.outer || scanned->root->parent_root ||
	    rel->reloptkind != RELOPT_BASEREL)
		return path;
	/* The search gives way when few rows pass, whatever was estimated. */
	return gather_if_cheaper(scanned, path,
	                         expects_engine(face) ? Min(rel->rows, USUAL_ROWS) : rel->rows);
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
	                    .ends_at_limit = goal.ends_at_limit,
	                    .batch_param = NO_BATCH,
	                    .selectivity = 1},
	                   is_read_for_another_role(scanned, goal.key->attnum),
	                   .engine_share = 1};
	if (changes_by_outer_row(face, (Node *) goal.key->probe))
		face->options.batch_param = assign_special_exec_param(root);
	/* A join that discards hidden rows, nearest first, would count them. */
	if ((face->hides_by_any_condition && goal.order && face->options.is_joined) ||
	    !study_relation(face, parameters) ||
	    (goal.ends_at_limit &&
	     (!usable_limit(face, root->parse->limitCount) ||
	      usable_limit(face, root->parse->limitOffset) != root->parse->limitOffset)))
		return false;

	/* The server sorts all rows within a threshold better, since it need not carry their faces. */
	if (goal.order && !goal.outer && face->has_threshold && rows_needed(face) == 0)
		return false;

	Path *ordinary = other_way(face);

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
	estimate(face, &path->path, ordinary);
	add_path(rel, &path->path);
	return true;
}

const DistanceKey *
batched_key(const Path *path, int *batch_param)
{
	if (!IsA(path, CustomPath) || ((const CustomPath *) path)->methods != &path_methods)
		return NULL;

	const FacePath *face = linitial(((const CustomPath *) path)->custom_private);

	*batch_param = face->options.batch_param;
	return *batch_param == NO_BATCH ? NULL : face->goal.key;
}

static Const *
options_constant(const ScanOptions *options)
{
	bytea *bytes = palloc(VARHDRSZ + sizeof *options);

	SET_VARSIZE(bytes, VARHDRSZ + sizeof *options);
	memcpy(VARDATA(bytes), options, sizeof *options);
	return makeConst(BYTEAOID, -1, InvalidOid, -1, PointerGetDatum(bytes), false, false);
}

static List *
indexes_of_key(const FacePath *face)
{
	List *indexes = NIL;
	ListCell *index, *column;

	forboth(index, face->scanned.indexes, column, face->scanned.indexed)
		if (lfirst_int(column) == face->goal.key->attnum)
			indexes = lappend_oid(indexes, lfirst_oid(index));
	return indexes;
}

static bool
bounds_a_key(Node *condition, Index relid)
{
	Expr *limit;

	if (IsA(condition, RestrictInfo))
		condition = (Node *) ((RestrictInfo *) condition)->clause;
	return match_threshold((Expr *) condition, relid, &limit) != NULL;
}

/*
 * The server's own join would measure only the pairs that the other conditions leave, and those may
 * be there to keep out rows of another length. Within one scan it orders conditions by cost.
 */
static List *
thresholds_last(List *conditions, Index relid)
{
	List *others = NIL, *thresholds = NIL;
	ListCell *cell;

	foreach(cell, conditions)
		if (bounds_a_key(lfirst(cell), relid))
			thresholds = lappend(thresholds, lfirst(cell));
		else
			others = lappend(others, lfirst(cell));
	return list_concat(others, thresholds);
}

static void
measure_last(Plan *ordinary)
{
	ListCell *cell;

	if (IsA(ordinary, Append))
		foreach(cell, ((Append *) ordinary)->appendplans)
			measure_last(lfirst(cell));
	else if (IsA(ordinary, Result) && ordinary->lefttree)
		measure_last(ordinary->lefttree);
	else if (ordinary->qual)
		ordinary->qual = thresholds_last(ordinary->qual, ((Scan *) ordinary)->scanrelid);
}

/* The conditions are not the plan's `qual`: they are tested before a row is measured. */
static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
          List *children)
{
	const FacePath *face = linitial(path->custom_private);
	CustomScan *plan = makeNode(CustomScan);
	List *conditions = NIL, *uses = NIL;
	ListCell *cell;

	/* No policy moves: one that is a threshold gets no face scan. */
	if (face->goal.outer)
	{
		clauses = thresholds_last(clauses, rel->relid);
		measure_last(linitial(children));
	}
	foreach(cell, clauses)
		if (!lfirst_node(RestrictInfo, cell)->pseudoconstant)
		{
			conditions = lappend(conditions, lfirst_node(RestrictInfo, cell)->clause);
			uses = lappend_int(uses, condition_use(face, lfirst(cell)));
		}
	plan->scan.plan.targetlist = tlist;
	plan->scan.scanrelid = rel->relid;
	plan->custom_plans = children;
	/* Copies, since the ordinary plan has the same conditions and the server edits them in place.
	 */
	plan->custom_exprs = copyObject(list_make4(face->goal.key->expr, conditions,
	                                           usable_limit(face, root->parse->limitCount),
	                                           usable_limit(face, root->parse->limitOffset)));
	plan->custom_private = list_make4(options_constant(&face->options), face->scanned.heaps,
	                                  indexes_of_key(face), uses);
	plan->methods = &face_scan_methods;
	return &plan->scan.plan;
}
