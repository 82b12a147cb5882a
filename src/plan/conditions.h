/* Translates what it can of a scan's conditions into a TagCondition. */
#ifndef FACEVEC_PLAN_CONDITIONS_H
#define FACEVEC_PLAN_CONDITIONS_H

#include "nodes/execnodes.h"
#include "nodes/pathnodes.h"

#include "heap/condition.h"

/* A condition as a tree of tests, whose values are still to be evaluated. */
typedef struct Test Test;

/* NULL if the engine can test none of it. Adds the columns that it needs to `tags`. */
extern Test *compile_test(Expr *condition, Index relid, TupleDesc columns, TagCondition *tags);

/* Whether the engine would pass the very rows that the condition passes. `test` may be NULL. */
extern bool test_is_exact(const Test *test);

/* Whether all subqueries in the expression give the same rows each time that they are run. */
extern bool subplans_are_stable(Node *expr, PlannerInfo *root);

/* Replaces the steps by those of all the tests. Returns false if no row can pass. */
extern bool evaluate_tests(List *tests, PlanState *node, TagCondition *tags);

/* A walker. Such a subplan keeps its hash table from one scan to the next. */
extern bool has_hashed_subplan(Node *node, void *unused);

#endif
