/* Reads a relation through a query, where only the executor can read it rightly. */
#ifndef FACEVEC_TARGET_QUERY_H
#define FACEVEC_TARGET_QUERY_H

#include "nodes/parsenodes.h"

#include "heap/spec.h"

/* For ScanSpec.open_query. The predicate, if there is one, is a Filter. */
extern RowCursor *open_query(ScanSpec *spec, const Ordering *ordering);

/* Whether open_query() wrote it. Such a query may use a face scan without an index. */
extern bool is_search_statement(const Query *query);

#endif
