/* Rows pushed to a callback, for the joins and evaluations. */
#ifndef FACEVEC_IDENTIFY_VISIT_H
#define FACEVEC_IDENTIFY_VISIT_H

#include "heap/outputs.h"
#include "heap/rows.h"
#include "target/target.h"

typedef bool (*RowVisitor)(const Row *row, void *argument);

static inline void
visit_rows(RowCursor *cursor, RowVisitor visit, void *argument)
{
	for (const Row *row; (row = rows_next(cursor)) && visit(row, argument);)
		;
	rows_close(cursor);
}

#define rows_scan(target, heap, ...) visit_rows(rows_open(&(target)->spec, heap), __VA_ARGS__)
#define rows_fetch(target, heap, roots, count, ...)                                                \
	visit_rows(rows_open_roots(&(target)->spec, heap, roots, count), __VA_ARGS__)

#endif
