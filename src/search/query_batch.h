/*
 * Asks one query for the first rounds of many probes, so that its face scan can share passes among
 * them. That is done only while queries are answered by the engine: otherwise one for each probe
 * can use parallel workers, or send its order to a foreign server.
 */
#ifndef FACEVEC_SEARCH_QUERY_BATCH_H
#define FACEVEC_SEARCH_QUERY_BATCH_H

#include "search/source.h"

/*
 * The rows of the next probe, which is the ordering's and the first of `probes_left`. Call it for
 * each probe in turn with the same limit and threshold, and close each cursor before the next.
 */
extern RowCursor *query_batch_open_next(Route *route, Ordering ordering, int probes_left);

/* Before other probes, and at the end. */
extern void query_batch_forget(Route *route);

#endif
