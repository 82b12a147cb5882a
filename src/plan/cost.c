/* What a face scan and its ordinary plan cost, and when the one gives way to the other. */
#include "postgres.h"

#include <float.h>

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "plan/face_path.h"
#include "search/route.h"

/* In cpu_operator_cost: a microsecond of the engine's, beside the server's own scans in memory. */
#define MICROSECOND_COST 400
/* Any more, and a cursor (as postgres_fdw opens on a shard) would rather sort the whole table. */
#define ROW_COST 100
/* A condition may have the cache loaded again, which is not worth it where a btree is as fast. */
#define CONDITION_COST 40000
/* Probes that share a pass over the codes take at most this share of their time alone. */
#define BATCH_SHARE 0.125

/*
 * The scan gives way to its ordinary plan after this share of that plan's time, so that both
 * together take under one and a half times as long. A fetch takes about two units of cost.
 */
#define PATIENCE_SHARE 0.35
#define FETCH_COST 2
/* The server takes a join's many lookups for cached ones. Those of nearest rows are scattered. */
#define LOOKUP_COST 3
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

/* Workers hand on rows of this size much faster than they measure them. */
#define NARROW_ROW_BYTES 128

/* A guess at the rows of an unknown limit. */
#define USUAL_ROWS 100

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
		        cpu_operator_cost * (face->options.batch_param == NO_PARAM ? 1 : BATCH_SHARE);
	if (face->engine_share < 1)
		round += CONDITION_COST * cpu_operator_cost;
	return Min(round, Max(round * scan / (scan + toast_cost(face)), scan * LEAST_ROUND_SHARE));
}

/* The server's costs share out only the work on rows among workers, not that on pages. */
static double
patience(const Path *ordinary, Cost beyond_its_cost, Cost each_row)
{
	Cost time = ordinary->total_cost + beyond_its_cost;

	if (IsA(ordinary, GatherPath))
		time /= ((const GatherPath *) ordinary)->num_workers + 1;
	else if (IsA(ordinary, GatherMergePath))
		time /= ((const GatherMergePath *) ordinary)->num_workers + 1;
	return Max(LEAST_PATIENCE, PATIENCE_SHARE * time / each_row);
}

double
planned_rows_needed(const FacePath *face)
{
	double fraction = face->scanned.root->tuple_fraction;

	if (!face->goal.order && face->goal.outer && needs_one_match(&face->scanned))
		return 1;
	if (!may_end_early(face) || fraction <= 0)
		return 0;
	return fraction >= 1 ? fraction : USUAL_ROWS;
}

void
estimate_face_path(FacePath *face, Path *path, const Path *ordinary)
{
	const PlannerInfo *root = face->scanned.root;
	double selectivity = face->options.selectivity;

	path->rows = path->param_info ? ordinary->rows : face->scanned.rel->rows;
	if (face->has_threshold)
		path->rows = Min(path->rows, USUAL_MATCHES);
	if (face->goal.ends_at_limit)
		path->rows = Min(path->rows, root->limit_tuples > 0 ? root->limit_tuples : USUAL_ROWS);

	double fetched =
		Min(path->rows / Max(selectivity, DBL_MIN), face->scanned.tuples * face->engine_share);

	path->startup_cost = round_cost(face, ordinary);
	path->total_cost = path->startup_cost + Max(fetched, 1) * ROW_COST * cpu_operator_cost;
	/* Where few rows pass after all, the ordinary plan reads few values, so those are not sure. */
	face->options.patience =
		(Patience){patience(ordinary, selectivity < 1 ? 0 : toast_cost(face), FETCH_COST),
	               patience(ordinary, toast_cost(face), FETCH_COST)};
	face->options.rows_needed = planned_rows_needed(face);
}

bool
estimate_attempt(AttemptOptions *options, const FacePath *face, const Path *joined,
                 const Path *ordinary)
{
	const RelOptInfo *named = face->scanned.rel;

	if (named->top_parent_relids)
		named = find_base_rel(face->scanned.root, bms_singleton_member(named->top_parent_relids));

	Cost each_row =
		FETCH_COST + LOOKUP_COST + (joined->total_cost - joined->startup_cost) / named->rows;

	options->kept = Min(joined->rows / named->rows, 1);
	options->patience = (Patience){patience(ordinary, 0, each_row),
	                               patience(ordinary, options->kept * toast_cost(face), each_row)};
	return engine_is_forced() ||
	       face->scanned.root->limit_tuples < options->kept * options->patience.estimated / 2;
}

/* To be sorted, its rows need the column. */
Path *
fallback_path(const FacePath *face)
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
	bool reads_all_matches = face->has_threshold && planned_rows_needed(face) == 0 &&
	                         rel->reltarget->width <= NARROW_ROW_BYTES;

	if (!path || (face->options.selectivity >= 1 && !reads_all_matches) || face->goal.outer ||
	    scanned->root->parent_root || rel->reloptkind != RELOPT_BASEREL)
		return path;
	/* The search gives way when few rows pass, whatever was estimated. */
	return gather_if_cheaper(scanned, path,
	                         expects_engine(face) ? Min(rel->rows, USUAL_ROWS) : rel->rows);
}
