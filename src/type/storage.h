/*
 * The column types that can be searched, and how their stored form becomes a value: float[dims],
 * or a uint64 where dims is HASH_DIMS.
 */
#ifndef FACEVEC_TYPE_STORAGE_H
#define FACEVEC_TYPE_STORAGE_H

#include "storage/itemptr.h"
#include "utils/relcache.h"

#include "common/engine_protocol.h"

typedef enum ValueKind
{
	VALUE_NONE, /* not a type that can be searched */
	VALUE_FACEVEC,
	VALUE_PGVECTOR,
	VALUE_REALS,
	VALUE_DOUBLES,
	VALUE_HASH,
} ValueKind;

/* Looks through domains, and replaces *typmod by the base type's. */
extern ValueKind value_kind(Oid type, int32 *typmod);

/*
 * The value of a datum: inside the datum, or in `scratch`, which has dims_bytes(dims). NULL if it
 * is not a plain list of `dims` finite numbers.
 */
extern const void *value_try_read(ValueKind kind, int dims, Datum datum, void *scratch);

/* The same, with the errors that a cast to facevec and an operator would raise. */
extern const void *value_read(ValueKind kind, int dims, Datum datum, void *scratch);

/* The dimensions of a datum. */
extern int value_dims(ValueKind kind, Datum datum);

/* face_distance(), or the Hamming distance. NaN stands for undefined. */
extern double value_distance(Metric metric, const void *a, const void *b, int dims);

/* False for a zero vector under cosine, which has no distance to anything. */
extern bool value_has_distance(Metric metric, const void *value, int dims);

static inline RowId
row_id(BlockNumber block, OffsetNumber offset)
{
	return (RowId) block << 16 | offset;
}

static inline ItemPointerData
row_tid(RowId row)
{
	ItemPointerData tid;

	ItemPointerSet(&tid, (BlockNumber) (row >> 16), (OffsetNumber) row);
	return tid;
}

#endif
