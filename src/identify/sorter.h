/* Sorts rows of Datums within work_mem: declare the columns, add rows, finish, read. */
#ifndef FACEVEC_IDENTIFY_SORTER_H
#define FACEVEC_IDENTIFY_SORTER_H

#include "utils/tuplesort.h"

#include "identify/visit.h"

#define MAX_SORTER_COLUMNS (2 * MAX_OUTPUTS + 1)

typedef struct Sorter
{
	Tuplesortstate *sort;
	TupleTableSlot *input;
	TupleTableSlot *output;
	int filled;
	NullableDatum row[MAX_SORTER_COLUMNS];
} Sorter;

/*
 * A row is `repeats` times the carried columns from `first` up to `end`, then one value of
 * `last_type`. Rows are ordered by all of them.
 */
extern Sorter *sorter_begin(Target *target, int first, int end, int repeats, Oid last_type);

/* Appends `count` columns to the next row, and then its last one. */
extern void sorter_fill(Sorter *sorter, const NullableDatum *columns, int count);
extern void sorter_add(Sorter *sorter, Datum last);

/* Sorts, if it has not yet, and goes to the first row. */
extern void sorter_rewind(Sorter *sorter);

/* Valid until the next call; NULL at the end. */
extern const NullableDatum *sorter_next(Sorter *sorter);

extern void sorter_end(Sorter *sorter);

#endif
