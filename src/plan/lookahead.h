/*
 * A nested loop gives its inner scan one probe at a time. This node stands over the outer side,
 * reads some rows ahead, and shows their probes to the scan, which then searches for all at once.
 * It is only a hint: the scan compares each probe that it is given with the one announced.
 */
#ifndef FACEVEC_PLAN_LOOKAHEAD_H
#define FACEVEC_PLAN_LOOKAHEAD_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"

#include "common/value.h"

#define NOT_ANNOUNCED (-1)

typedef struct ProbeBatch
{
	uint64 serial; /* from 1; changes when the probes do */
	Shape shape;
	int count;
	char *values;    /* end to end; each has a distance */
	int current;     /* the place of the current outer row's probe, or NOT_ANNOUNCED */
	bool is_refused; /* set by a scan whose rows need searches of their own */
} ProbeBatch;

extern const CustomScanMethods lookahead_methods;

/* Puts the node into those of a join's paths that give a face scan its probes. */
extern void add_lookahead(PlannerInfo *root, List *paths);

#endif
