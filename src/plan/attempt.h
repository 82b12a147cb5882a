/*
 * A join may discard nearly every row of an ordered face scan, whatever was estimated, and the
 * scan's own ordinary plan cannot help then: it would still feed the join every row. This node
 * stands over the whole ordered result. It holds the rows back until it has as many as are needed,
 * so that until then it can change to the plan that joins first and sorts afterwards.
 */
#ifndef FACEVEC_PLAN_ATTEMPT_H
#define FACEVEC_PLAN_ATTEMPT_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"

#include "plan/scan_plan.h"

#define ATTEMPT_NAME "Face Attempt"

typedef struct AttemptOptions
{
	int param;          /* where the node leaves its Attempt for the scans */
	bool is_bounded;    /* no row past the limit is read */
	double rows_needed; /* without a limit */
	double kept;        /* the estimated share of the scans' rows that the join keeps */
	Patience patience;  /* of each scan */
} AttemptOptions;

typedef struct Attempt
{
	AttemptOptions options;
	bool is_open;
	bool has_failed; /* set by a scan that ends instead of giving way to its own ordinary plan */
} Attempt;

/* custom_private has the packed options, and custom_exprs the limit and the offset, or NULLs. */
extern const CustomScanMethods attempt_methods;

/* Puts the node over those of a query's ordered paths that a joined face scan orders. */
extern void add_attempts(PlannerInfo *root, RelOptInfo *ordered);

#endif
