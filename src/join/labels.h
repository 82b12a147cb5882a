/* Compares a column of one relation with that of another: as their type does, or else as text. */
#ifndef FACEVEC_JOIN_LABELS_H
#define FACEVEC_JOIN_LABELS_H

#include "heap/spec.h"

typedef struct LabelOrder
{
	bool as_text;
	bool by_value; /* these two describe what label_of() returns */
	int length;
	SortSupportData order;
} LabelOrder;

/* For the output at `place`, and the other relation's type. */
extern LabelOrder label_order(const ScanSpec *spec, int place, Oid other_type);

/* A row of either relation. It may allocate. */
extern NullableDatum label_of(const LabelOrder *order, ScanSpec *spec, int place,
                              const NullableDatum *outputs);

static inline int
labels_compare(LabelOrder *order, Datum a, Datum b)
{
	return ApplySortComparator(a, false, b, false, &order->order);
}

#endif
