/* The columns that come with a row: its key and labels. */
#ifndef FACEVEC_HEAP_OUTPUTS_H
#define FACEVEC_HEAP_OUTPUTS_H

#include "heap/spec.h"

static inline Form_pg_attribute
output_attribute(const ScanSpec *spec, int place)
{
	return spec_attribute(spec, spec->outputs[place]);
}

/* A query cannot fetch a row again, so there the whole row follows the outputs, and counts. */
extern int outputs_count(const ScanSpec *spec);

/* The bytes of a copy that outlives the row, and that copy, made in aligned memory of that size. */
extern size_t outputs_size(const ScanSpec *spec, const NullableDatum *outputs);
extern NullableDatum *outputs_copy(const ScanSpec *spec, const NullableDatum *outputs, void *into);

/* Prepares to compare a column's values as ORDER BY does. */
extern void prepare_order(SortSupport order, Form_pg_attribute column);

/* Orders by the outputs from `first` up to `end`, as ORDER BY does. */
extern int outputs_compare(ScanSpec *spec, int first, int end, const NullableDatum *a,
                           const NullableDatum *b);

extern NullableDatum output_text(ScanSpec *spec, int place, const NullableDatum *outputs);

#endif
