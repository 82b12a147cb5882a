/* Sorts rows of Datums by their columns: declare the columns, add rows, rewind, read. */
#ifndef FACEVEC_HEAP_SORTER_H
#define FACEVEC_HEAP_SORTER_H

#include "miscadmin.h"

#include "heap/spec.h"

typedef struct Sorter Sorter;

/* Past so much memory it uses files. Only with `rereads` may it be rewound twice. */
extern Sorter *sorter_begin(int kilobytes, bool rereads);

/* Declares columns like the outputs from `first` up to `end`, or one with no collation. */
extern void sorter_declare_outputs(Sorter *sorter, const ScanSpec *spec, int first, int end);
extern void sorter_declare(Sorter *sorter, Oid type);

/* Declares a column that is not compared. Such columns come last. */
extern void sorter_carry(Sorter *sorter, Oid type);

/* These append columns to the next row: any number, or its last one. A full row is added. */
extern void sorter_fill(Sorter *sorter, const NullableDatum *columns, int count);
extern void sorter_add(Sorter *sorter, Datum last);

/* Sorts, if it has not yet, and goes to the first row. */
extern void sorter_rewind(Sorter *sorter);

/* Valid until the next call; NULL at the end. */
extern const NullableDatum *sorter_next(Sorter *sorter);

/* Whether the current row differs from the one before in any but its last column. Ask of each. */
extern bool sorter_starts_group(Sorter *sorter);

extern void sorter_end(Sorter *sorter);

#endif
