/* Finds the number that a caller has given to a row of a pair. It starts as zeros. */
#ifndef FACEVEC_JOIN_ROW_NUMBERS_H
#define FACEVEC_JOIN_ROW_NUMBERS_H

#include "heap/spec.h"

typedef struct NumberedRow
{
	uint64 serial;
	uint32 number;
} NumberedRow;

typedef struct RowNumbers
{
	NumberedRow *rows;
	uint32 count;

	/* Where each range of 2 ^ shift serials starts, counted from the lowest, and where the last
	 * ends. */
	uint32 *range_starts;
	int shift;
} RowNumbers;

extern void row_numbers_add(RowNumbers *numbers, uint64 serial, uint32 number);

/* Between the last addition and the first look-up. */
extern void row_numbers_sort(RowNumbers *numbers);

/* The row must have been added. */
extern uint32 row_number(const RowNumbers *numbers, const Row *row);

extern void row_numbers_free(RowNumbers *numbers);

#endif
