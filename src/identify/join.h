/*
 * Every pair of a target's rows within a distance, each once and in no particular order.
 *
 * As in a search the engine only proposes. A pair is reported if the snapshot sees both rows and
 * their exact distance is within the threshold. A whole heap is joined on its own cache
 * (join_cached.c); anything else is first read into a spool (join_spooled.c).
 */
#ifndef FACEVEC_IDENTIFY_JOIN_H
#define FACEVEC_IDENTIFY_JOIN_H

#include "fmgr.h"

#include "identify/progress.h"
#include "search/route.h"
#include "identify/visit.h"

#define NO_GROUPS (-1)

/* Runs in a memory context that is reset afterwards. */
typedef void (*PairVisitor)(const Row *a, const Row *b, double distance, void *argument);

typedef struct SelfJoin
{
	Target *target;
	Metric metric;
	double max_distance;
	int within; /* the place of a carried column that both rows must share, or NO_GROUPS */
	bool force; /* do not judge the threshold */

	/* The caller's. If given, visit_row sees every row, and rows_done follows, before any pair. */
	PairVisitor visit_pair;
	RowVisitor visit_row;
	void (*rows_done)(void *argument);
	void *argument;

	BlockNumber done_blocks; /* the cache has given the pairs that have a row before this block */
	uint64 pairs;
	MemoryContext pair_context;
	SearchReport report;
	OuterProgress outer_progress;
} SelfJoin;

/*
 * Reads the arguments gallery and max_distance, which come first, and metric, col, filter, within
 * and force, which start at `options`. The target carries its key.
 */
extern SelfJoin *join_open(FunctionCallInfo fcinfo, int options, Task task);
extern void join_run(SelfJoin *join);
extern void join_close(SelfJoin *join);

/* The rest is for the join's own files. */

/* Reports a verified pair. Resets pair_context, where the rows may be. */
extern void join_report_pair(SelfJoin *join, const Row *a, const Row *b, double distance);

/* A copy of the engine's answer to OP_PAIRS, whose CandidatePair[count] follow it. */
extern PairsReply *join_take_piece(SelfJoin *join, Reply reply);

/* The share of a self-join that is done when this share of the rows has met all later ones. */
static inline double
triangle_share(double rows)
{
	return rows * (2 - rows);
}

/* Returns false if the engine gave up, at done_blocks. */
extern bool join_cached(SelfJoin *join, Mirror *mirror);
extern void join_spooled(SelfJoin *join);

/* guard.c: refuses a threshold that matches too much of a sample of `all_pairs` pairs' rows. */
#define GUARD_SAMPLE_ROWS 128
extern void judge_threshold(const SelfJoin *join, const char *sample, int count, double all_pairs);

#endif
