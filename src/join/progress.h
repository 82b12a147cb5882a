/* What the view facevec_progress shows of this backend. An error ends it by itself. */
#ifndef FACEVEC_JOIN_PROGRESS_H
#define FACEVEC_JOIN_PROGRESS_H

#include "utils/backend_progress.h"

typedef enum Activity
{
	ACTIVITY_PAIRS,
	ACTIVITY_CLUSTER,
	ACTIVITY_CMC,
	ACTIVITY_EVALUATE,
	ACTIVITY_THRESHOLD,
} Activity;

/* The progress of a command that called the function, such as COPY, to be put back. */
typedef struct OuterProgress
{
	ProgressCommandType command;
	Oid relation;
	int64 counters[PGSTAT_NUM_PROGRESS_PARAM];
} OuterProgress;

extern OuterProgress progress_begin(Activity activity, Oid relation);
extern void progress_end(const OuterProgress *outer);

/* These do nothing outside progress_begin(). A share also ends the phase of reading. */
extern void progress_compared(double share);
extern void progress_returning(void);
extern void progress_matches(uint64 matches);

#endif
