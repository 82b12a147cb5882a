#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "common/distance.h"
#include "compat.h"
#include "type/facehash.h"
#include "type/facevec.h"
#include "type/half.h"
#include "type/storage.h"

/* A value with a short header is not aligned, so its fields are copied out. */
static const void *
read_vector(const struct varlena *stored, int dims, float *scratch)
{
	const char *values = VARDATA_ANY(stored) + (offsetof(Facevec, values) - VARHDRSZ);

	if (VARSIZE_ANY_EXHDR(stored) != FACEVEC_SIZE(dims) - VARHDRSZ)
		return NULL;
	return VARATT_IS_SHORT(stored) ? memcpy(scratch, values, dims * sizeof(float)) : values;
}

/* pgvector's halfvec has the header of a vector, and then finite halves. */
static const void *
read_halves(const struct varlena *stored, int dims, float *scratch)
{
	const size_t header = offsetof(Facevec, values) - VARHDRSZ;
	const char *halves = VARDATA_ANY(stored) + header;

	if (VARSIZE_ANY_EXHDR(stored) != header + dims * sizeof(uint16))
		return NULL;
	for (int i = 0; i < dims; i++)
	{
		uint16 half;

		memcpy(&half, halves + i * sizeof half, sizeof half);
		scratch[i] = half_to_float(half);
	}
	return scratch;
}

/* The elements need not be aligned. */
#define CONVERT_ELEMENTS(type)                                                                     \
	for (int i = 0; i < dims; i++)                                                                 \
	{                                                                                              \
		type value;                                                                                \
		memcpy(&value, values + i * sizeof value, sizeof value);                                   \
		scratch[i] = (float) value;                                                                \
	}

/* The width tells the element type: smallint, real or float8. */
static inline const void *
read_array(const struct varlena *stored, int dims, size_t width, float *scratch)
{
	const char *body = VARDATA_ANY(stored) - VARHDRSZ;
	const char *values = body + ARR_OVERHEAD_NONULLS(1);
	ArrayType header;

	if (VARSIZE_ANY_EXHDR(stored) + VARHDRSZ != ARR_OVERHEAD_NONULLS(1) + dims * width)
		return NULL;
	memcpy(&header.ndim, body + VARHDRSZ, sizeof header - VARHDRSZ);
	if (ARR_NDIM(&header) != 1 || ARR_HASNULL(&header))
		return NULL;

	const float *result = scratch;

	if (width == sizeof(double))
		CONVERT_ELEMENTS(double)
	else if (width == sizeof(int16))
		CONVERT_ELEMENTS(int16)
	else if (VARATT_IS_SHORT(stored))
		memcpy(scratch, values, dims * sizeof(float));
	else
		result = (const float *) values;
	return all_finite(result, dims) ? result : NULL;
}

static const void *
read_reals(const struct varlena *stored, int dims, float *scratch)
{
	return read_array(stored, dims, sizeof(float), scratch);
}

static const void *
read_doubles(const struct varlena *stored, int dims, float *scratch)
{
	return read_array(stored, dims, sizeof(double), scratch);
}

static const void *
read_smallints(const struct varlena *stored, int dims, float *scratch)
{
	return read_array(stored, dims, sizeof(int16), scratch);
}

static Facevec *
convert_halves(Datum datum)
{
	struct varlena *stored = PG_DETOAST_DATUM(datum);
	Facevec *vector = facevec_new(((const Facevec *) stored)->dims);

	if (!read_halves(stored, vector->dims, vector->values))
		elog(ERROR, "halfvec has an unknown layout");
	if ((Pointer) stored != DatumGetPointer(datum))
		pfree(stored);
	return vector;
}

static Facevec *
copy_vector(Datum datum)
{
	return (Facevec *) PG_DETOAST_DATUM_COPY(datum);
}

static int
pgvector_dims(int32 typmod)
{
	return Max(typmod, 0);
}

static Metric
always_hamming(int32 typmod)
{
	return METRIC_HAMMING;
}

/*
 * An array beside a vector column is more likely a bounding box than a second embedding, and all
 * the more an array of smallint. A halfvec beside an array may be the embedding or a coarse copy.
 */
static const Storage storages[] = {
	{"facevec", InvalidOid, ELEMENT_FLOAT, 4, "", typmod_dims, typmod_metric, read_vector,
     copy_vector},
	{"vector", InvalidOid, ELEMENT_FLOAT, 4, "::real[]", pgvector_dims, NULL, read_vector,
     copy_vector},
	{"halfvec", InvalidOid, ELEMENT_FLOAT, 3, "::real[]", pgvector_dims, NULL, read_halves,
     convert_halves},
	{"real[]", FLOAT4ARRAYOID, ELEMENT_FLOAT, 3, "", NULL, NULL, read_reals, facevec_from_array},
	{"float8[]", FLOAT8ARRAYOID, ELEMENT_FLOAT, 3, "", NULL, NULL, read_doubles,
     facevec_from_array},
	{"smallint[]", INT2ARRAYOID, ELEMENT_FLOAT, 1, "", NULL, NULL, read_smallints,
     facevec_from_array},
	{"facehash", InvalidOid, ELEMENT_HASH, 2, "", NULL, always_hamming, NULL, NULL},
};

/* The name is proof enough: only a superuser can make a base type that is not an array. */
static const Storage *
storage_by_name(Oid type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	const Storage *found = NULL;

	if (!tuple)
		elog(ERROR, "cache lookup failed for type %u", type);

	Form_pg_type form = (Form_pg_type) GETSTRUCT(tuple);

	for (const Storage *storage = storages; storage < storages + lengthof(storages); storage++)
		if (form->typtype == TYPTYPE_BASE && !OidIsValid(form->typelem) &&
		    strcmp(NameStr(form->typname), storage->name) == 0 &&
		    (form->typlen == -1) == (storage->element == ELEMENT_FLOAT))
			found = storage;
	ReleaseSysCache(tuple);
	return found;
}

const Storage *
storage_of(Oid type, int32 *typmod)
{
	if (type >= FirstNormalObjectId)
		type = getBaseTypeAndTypmod(type, typmod);
	if (type >= FirstNormalObjectId)
		return storage_by_name(type);
	for (const Storage *storage = storages; storage < storages + lengthof(storages); storage++)
		if (OidIsValid(type) && storage->builtin_type == type)
			return storage;
	return NULL;
}

char *
storage_names(void)
{
	StringInfoData names;

	initStringInfo(&names);
	for (size_t i = 0; i < lengthof(storages); i++)
		appendStringInfo(&names, "%s%s",
		                 i == 0                       ? ""
		                 : i + 1 < lengthof(storages) ? ", "
		                                              : " or ",
		                 storages[i].name);
	return names.data;
}

/* Frees `temporary`, first moving the value out of it. */
static const void *
move_to_scratch(const void *value, Shape shape, void *temporary, void *scratch)
{
	if (value && value != scratch)
		value = memcpy(scratch, value, value_bytes(shape));
	pfree(temporary);
	return value;
}

__attribute__((nonnull)) const void *
storage_try_read(const Storage *storage, Shape shape, Datum datum, void *scratch)
{
	Assert(shape.element == storage->element && shape.dims > 0);
	if (storage->element == ELEMENT_HASH)
	{
		*(Facehash *) scratch = DatumGetFacehash(datum);
		return scratch;
	}

	struct varlena *stored = (struct varlena *) DatumGetPointer(datum);
	bool unpack = VARATT_IS_EXTERNAL(stored) || VARATT_IS_COMPRESSED(stored);

	if (unpack)
		stored = detoast_attr(stored);
	const void *value = storage->try_read(stored, shape.dims, scratch);

	return unpack ? move_to_scratch(value, shape, stored, scratch) : value;
}

const void *
storage_read(const Storage *storage, Shape shape, Datum datum, void *scratch)
{
	const void *value = storage_try_read(storage, shape, datum, scratch);

	if (value)
		return value;

	Facevec *vector = storage->convert(datum);

	check_same_dims(vector->dims, shape.dims);
	return move_to_scratch(vector->values, shape, vector, scratch);
}

Shape
storage_shape(const Storage *storage, Datum datum)
{
	if (storage->element == ELEMENT_HASH)
		return HASH_SHAPE;

	Facevec *vector = storage->convert(datum);
	Shape shape = FLOAT_SHAPE(vector->dims);

	pfree(vector);
	return shape;
}

double
value_distance(Metric metric, const void *a, const void *b, Shape shape)
{
	Assert((metric == METRIC_HAMMING) == (shape.element == ELEMENT_HASH));
	if (metric == METRIC_HAMMING)
		return hamming_distance(*(const Facehash *) a, *(const Facehash *) b);
	return face_distance(metric, a, b, shape.dims);
}

bool
value_has_distance(Metric metric, const void *value, Shape shape)
{
	if (metric != METRIC_COSINE)
		return true;
	for (int i = 0; i < shape.dims; i++)
		if (((const float *) value)[i] != 0)
			return true;
	return false;
}
