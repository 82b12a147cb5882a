/* What the join's own files share. */
#ifndef FACEVEC_JOIN_JOIN_STATE_H
#define FACEVEC_JOIN_JOIN_STATE_H

#include "join/join.h"
#include "join/labels.h"
#include "join/members.h"

struct FaceJoin
{
	JoinRequest request;
	MemoryContext context;
	SearchReport report;
	LabelOrder groups;
	Members *a;
	Members *b; /* NULL in a self-join */

	/* Its results are, for each pair, the distance and then the two rows. */
	Crew *crew;
	bool b_comes_first;
	struct SelfJoin *self;
	bool is_done;

	uint64 pairs;
	Pair pair;
	NullableDatum outputs[2][MAX_OUTPUTS];
	MemoryContext pair_context;
};

/* These set `crew`. */
extern void self_join_start(FaceJoin *join);
extern void cross_join_start(FaceJoin *join);

extern void self_join_end(struct SelfJoin *self);

#endif
