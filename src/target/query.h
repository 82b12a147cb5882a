/* Reads a relation through a query, where only the executor can read it rightly. */
#ifndef FACEVEC_TARGET_QUERY_H
#define FACEVEC_TARGET_QUERY_H

#include "heap/spec.h"

/* For ScanSpec.open_query. The predicate, if there is one, is a Filter. */
extern RowCursor *open_query(ScanSpec *spec, const Ordering *ordering);

/*
 * Tells the planner's hook that open_query() wrote the statement, which may then use a face scan
 * without an index, and look under a view's barrier. Nothing that a role can write sets it.
 */
#define CURSOR_OPT_FACE_SEARCH (1 << 30)

#endif
