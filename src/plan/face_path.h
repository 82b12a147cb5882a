/* A face scan while it is being planned, which the planner's files share. */
#ifndef FACEVEC_PLAN_FACE_PATH_H
#define FACEVEC_PLAN_FACE_PATH_H

#include "plan/attempt.h"
#include "plan/path.h"
#include "plan/scan_plan.h"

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

/* path.c. NULL for any other path. */
extern FacePath *face_path_of(const Path *path);

extern ConditionUse condition_use(const FacePath *face, RestrictInfo *condition);

/* Not so where the server must sort or group all of its rows. */
extern bool may_end_early(const FacePath *face);

/* NULL if the scan cannot evaluate it, or if it says nothing of how many rows the scan returns. */
extern Node *usable_limit(const FacePath *face, Node *limit);

/* Whether that holds for the query's LIMIT, and for its OFFSET if it has one. */
extern bool has_usable_limit(const FacePath *face);

/* cost.c. The path to give way to, or NULL. */
extern Path *fallback_path(const FacePath *face);

/* As in ScanOptions. */
extern double planned_rows_needed(const FacePath *face);
extern void estimate_face_path(FacePath *face, Path *path, const Path *ordinary);

/*
 * For a scan that orders the result `joined`, which the path `ordinary` gives as well. Returns
 * false if even by the estimates the scan would have to give way.
 */
extern bool estimate_attempt(AttemptOptions *options, const FacePath *face, const Path *joined,
                             const Path *ordinary);

/* scan_plan.c */
extern Plan *make_scan_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist,
                            List *clauses, List *children);

#endif
