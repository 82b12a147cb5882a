/* The rows of one side of a join that can have a pair, group by group. */
#ifndef FACEVEC_JOIN_MEMBERS_H
#define FACEVEC_JOIN_MEMBERS_H

#include "join/join.h"
#include "heap/sorter.h"

typedef struct Members
{
	RowStore *store;

	/* Complete after members_list(). Without groups, all the rows are one. */
	Serials serials;
	uint32 *group_ends; /* places among the serials */
	uint32 group_count;

	/* Private. */
	JoinSide side;
	Metric metric;
	MemoryContext context;
	Listing *listing;
	bool is_read;
	Sorter *by_group;
} Members;

extern Members *members_create(JoinSide side, Metric metric, bool makes_groups);
extern void members_close(Members *members);

/* Reads one more row, whether it is a member or not. NULL at the end. */
extern const ListedRow *members_next(Members *members);

/* Reads the rest, and leaves out the serials below `lowest`. Call it once. */
extern void members_list(Members *members, uint64 lowest);

#endif
