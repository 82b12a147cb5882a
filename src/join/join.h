/*
 * Every pair of rows within a distance, each once and in no particular order. See README.
 *
 *     FaceJoin *join = join_begin(&request);
 *     while ((row = join_next_row(join)))       optional
 *         ...
 *     while ((pair = join_next(join)))          may be in parallel mode, so write nothing
 *         ...
 *     join_end(join);
 */
#ifndef FACEVEC_JOIN_JOIN_H
#define FACEVEC_JOIN_JOIN_H

#include "join/scan.h"

#define NO_GROUPS (-1)

typedef struct JoinSide
{
	ScanSpec *spec;
	int within; /* the place of an output on which both rows must be equal, or NO_GROUPS */
} JoinSide;

typedef struct JoinRequest
{
	JoinSide a;
	JoinSide b; /* with no spec, `a` is joined with itself */
	Metric metric;
	double max_distance; /* inclusive */
	bool checks_threshold;
} JoinRequest;

/* The rows have no values. In a self-join either may come first. */
typedef struct Pair
{
	Row a;
	Row b;
	double distance;
} Pair;

typedef struct FaceJoin FaceJoin;

/* Memory comes from the context that is current now. */
extern FaceJoin *join_begin(const JoinRequest *request);

/* Every row of `a`, with or without a distance. Read all or none, before any pair. */
extern const ListedRow *join_next_row(FaceJoin *join);

/* Valid until the next call. NULL at the end. */
extern const Pair *join_next(FaceJoin *join);

/* Publishes the figures of facevec_last_search() and frees the join. */
extern void join_end(FaceJoin *join);

#endif
