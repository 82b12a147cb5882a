/* Sorts rows of Datums by all their columns: declare the columns, add rows, rewind, read. */
#ifndef FACEVEC_JOIN_SORTER_H
#define FACEVEC_JOIN_SORTER_H

#include "heap/spec.h"

typedef struct Sorter Sorter;

/* It keeps within maintenance_work_mem. Only with `rereads` may it be rewound twice. */
extern Sorter *sorter_begin(bool rereads);

/* Declares columns like the outputs from `first` up to `end`, or one of a type with no collation.
 */
extern void sorter_declare_outputs(Sorter *sorter, const ScanSpec *spec, int first, int end);
extern void sorter_declare(Sorter *sorter, Oid type);

/* Appends `count` columns to the next row, and then its last one. */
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
