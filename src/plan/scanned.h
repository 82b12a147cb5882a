/* What the planner needs to know of a relation before it offers a face scan of it. */
#ifndef FACEVEC_PLAN_SCANNED_H
#define FACEVEC_PLAN_SCANNED_H

#include "nodes/pathnodes.h"

typedef struct Scanned
{
	PlannerInfo *root;
	RelOptInfo *rel;
	RangeTblEntry *entry;
	List *heaps; /* their OIDs: the table, or its partitions and children that were not pruned */
	double tuples;
	double pages;
	bool is_cacheable;
	List *indexes; /* the OIDs of the heaps' facevec indexes */
	List *indexed; /* for each, the relation's number of its column */
	bool needs_no_index;
} Scanned;

/* Returns false if a face scan cannot read the relation, or nothing has asked for one. */
extern bool describe_scanned(Scanned *scanned, PlannerInfo *root, RelOptInfo *rel,
                             bool needs_no_index);

/* Whether every condition of the query may hide rows from the user, as a view's owner's does. */
extern bool is_read_for_another_role(const Scanned *scanned);

extern bool has_policy(const Scanned *scanned);

static inline bool
is_joined(const Scanned *scanned)
{
	return bms_membership(scanned->root->all_baserels) == BMS_MULTIPLE;
}

/* Whether it is the inner side of EXISTS or NOT EXISTS, which one match decides. */
extern bool needs_one_match(const Scanned *scanned);

/* An expression on the named table, in terms of this partition or child of it. */
extern Expr *translate_to_child(const Scanned *scanned, Expr *expr);

/* The cheapest ordinary path with these outer relations, as a copy of its own; or NULL. */
extern Path *ordinary_path(const Scanned *scanned, Relids outer);

/* A parallel scan in place of `serial`, if it is cheaper when this many rows pass. */
extern Path *gather_if_cheaper(const Scanned *scanned, Path *serial, double rows);

#endif
