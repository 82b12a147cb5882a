/* Reads a relation through a query, where only the executor can read it rightly. */
#ifndef FACEVEC_TARGET_QUERY_H
#define FACEVEC_TARGET_QUERY_H

#include "heap/spec.h"

/* For ScanSpec.open_query. The predicate, if there is one, is a Filter. */
extern RowCursor *open_query(ScanSpec *spec, const Ordering *ordering);

#endif
