/* What the sources share. */
#include "postgres.h"

#include "miscadmin.h"

#include "heap/rows.h"
#include "search/source.h"

/* A candidate, and its entry in the iterator's half-empty table of rows seen. */
#define BYTES_PER_CANDIDATE 64
/* As for a hash join, some more than work_mem is worth it: the alternative reads the whole table.
 */
#define WORK_MEM_MULTIPLE 4

Answers *
answers_allocate(int probes, size_t candidates)
{
	Answers *answers = MemoryContextAllocHuge(CurrentMemoryContext,
	                                          sizeof(Answers) + probes * sizeof(ProbeAnswer) +
	                                              candidates * sizeof(Candidate));

	answers->head = (SearchReply){.answered = probes};
	return answers;
}

uint64
candidate_budget(void)
{
	return (uint64) work_mem * 1024 * WORK_MEM_MULTIPLE / BYTES_PER_CANDIDATE;
}

RowCursor *
open_heap_rows(Route *route, const RowId *roots, size_t count)
{
	return rows_open_roots(route->spec, route->heap, roots, count);
}

RowCursor *
open_whole_heap(Route *route)
{
	return route->narrowed ? open_heap_rows(route, route->narrowed, route->narrowed_count)
	                       : rows_open(route->spec, route->heap);
}
