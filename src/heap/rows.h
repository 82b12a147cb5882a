/*
 * The rows of a scan that its snapshot sees and its predicate passes, pulled one at a time. No page
 * lock is held between two rows, so the caller may search or raise an error meanwhile.
 */
#ifndef FACEVEC_HEAP_ROWS_H
#define FACEVEC_HEAP_ROWS_H

#include "storage/buf.h"

#include "heap/spec.h"

#define ALL_HEAPS (-1)

/* Every row of one heap, or of ALL_HEAPS, which includes a query's. */
extern RowCursor *rows_open(ScanSpec *spec, int heap);

/* Those on the blocks from `first` up to `end` of one heap. */
extern RowCursor *rows_open_blocks(ScanSpec *spec, int heap, BlockNumber first, BlockNumber end);

/*
 * The rows of these roots, in the order given. Many at a time are faster than one. With ALL_HEAPS,
 * each is a row_serial().
 */
extern RowCursor *rows_open_roots(ScanSpec *spec, int heap, const RowId *roots, size_t count);

static inline const Row *
rows_next(RowCursor *cursor)
{
	return cursor->next(cursor);
}

static inline void
rows_close(RowCursor *cursor)
{
	cursor->close(cursor);
}

/* Reads up to the first value, which sets or checks the dimensions. False if there is none. */
extern bool rows_have_value(ScanSpec *spec, int heap);

/* Sets unknown dimensions from the first value. False if there is none. */
static inline bool
rows_find_dims(ScanSpec *spec)
{
	return spec->shape.dims > 0 || rows_have_value(spec, ALL_HEAPS);
}

/* The version of a row that was seen before. It stays valid while the returned buffer is pinned. */
extern Buffer row_pin(const ScanSpec *spec, int heap, RowId root, HeapTuple tuple);

/* A row that was seen before, as a value of the relation's row type. Needs spec->whole_row. */
extern Datum row_whole(const ScanSpec *spec, int heap, RowId root, const NullableDatum *outputs);

#endif
