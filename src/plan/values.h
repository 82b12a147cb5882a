/* Reads values without raising an error, which only the query's own expressions may do. */
#ifndef FACEVEC_PLAN_VALUES_H
#define FACEVEC_PLAN_VALUES_H

#include "type/storage.h"

/* NULL where storage_read() would raise an error. Leaves garbage in the current memory context. */
extern const void *read_if_valid(const Storage *storage, Shape shape, Datum datum);

/* The value of a probe's datum, in the current memory context, and its shape. NULL if it is not a
 * list of numbers. */
extern void *read_probe_datum(Datum datum, Oid type, Shape *shape);

#endif
