/* The column types that can be searched, and how their stored form becomes a value. */
#ifndef FACEVEC_TYPE_STORAGE_H
#define FACEVEC_TYPE_STORAGE_H

#include "common/value.h"
#include "type/facevec.h"

typedef struct Storage
{
	const char *name;
	Oid builtin_type; /* InvalidOid for an extension's type, which is known by its name */
	Element element;
	int preference;           /* without a column's name, the highest is searched */
	const char *cast_through; /* SQL that makes it a type with a cast to facevec */

	/* What a type modifier declares; NULL if it cannot. */
	int (*declared_dims)(int32 typmod);
	Metric (*declared_metric)(int32 typmod);

	/* Reads a plain value without copying it, if it can. NULL for a hash. */
	const void *(*try_read)(const struct varlena *stored, int dims, float *scratch);
	/* The cast to facevec, with its errors. The result is a copy. NULL for a hash. */
	Facevec *(*convert)(Datum datum);
} Storage;

/* NULL if the type cannot be searched. Looks through domains, and updates *typmod to match. */
extern const Storage *storage_of(Oid type, int32 *typmod);

/* The names of all those types, for a hint. */
extern char *storage_names(void);

/*
 * The value of a datum: inside the datum, or in `scratch`, which has value_bytes(shape). NULL if it
 * is not a plain list of that many finite numbers.
 */
extern const void *storage_try_read(const Storage *storage, Shape shape, Datum datum,
                                    void *scratch);

/* The same, with the errors that a cast to facevec and an operator would raise. */
extern const void *storage_read(const Storage *storage, Shape shape, Datum datum, void *scratch);

extern Shape storage_shape(const Storage *storage, Datum datum);

/* face_distance(), or the Hamming distance. NaN stands for undefined. */
extern double value_distance(Metric metric, const void *a, const void *b, Shape shape);

/* False for a zero vector under cosine, which has no distance to anything. */
extern bool value_has_distance(Metric metric, const void *value, Shape shape);

#endif
