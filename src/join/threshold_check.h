/* Catches a threshold in the wrong unit before it has filled the disk with pairs. */
#ifndef FACEVEC_JOIN_THRESHOLD_CHECK_H
#define FACEVEC_JOIN_THRESHOLD_CHECK_H

#include "join/join.h"

/* Samples are the same from call to call. */
typedef struct RowSample
{
	int count;
	char *values;
	double rows;        /* that it was drawn from */
	double group_share; /* sample_heap: the share of its pairs that lie within a group */
} RowSample;

extern RowSample sample_serials(RowStore *store, Serials serials);

/* Estimates from the spec's only heap, without scanning it. */
extern RowSample sample_heap(JoinSide side);

/* `b` is NULL for a self-join. `all_pairs` is how many the join is to compare. */
extern void check_threshold(const JoinRequest *request, const RowSample *a, const RowSample *b,
                            double all_pairs);

#endif
