/* One face scan as a path: its cost, and its way into a plan. */
#ifndef FACEVEC_PLAN_PATH_H
#define FACEVEC_PLAN_PATH_H

#include "plan/key.h"
#include "plan/scanned.h"

/* A guess at the rows within a threshold. */
#define USUAL_MATCHES 10

typedef struct ScanGoal
{
	DistanceKey *key;
	PathKey *order;     /* NULL for the rows within a threshold, in any order */
	Relids outer;       /* the relations that the probe comes from */
	bool ends_at_limit; /* see ScanOptions */
} ScanGoal;

/* Returns false if a face scan would be wrong or would tell of hidden rows. */
extern bool add_face_path(const Scanned *scanned, ScanGoal goal);

#endif
