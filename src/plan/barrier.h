/*
 * A security barrier keeps what could leak from seeing the rows that a view hides, and so also
 * keeps an ORDER BY from the view's table. A search function's own query may do without it where
 * nothing can be evaluated ahead of the view's conditions.
 */
#ifndef FACEVEC_PLAN_BARRIER_H
#define FACEVEC_PLAN_BARRIER_H

#include "nodes/parsenodes.h"

/* Only for a statement that target/query.c wrote, after it has been rewritten. */
extern void lift_barrier_if_safe(const Query *search);

#endif
