#include "postgres.h"

#include <math.h>

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "type/facehash.h"
#include "type/storage.h"
#include "common/distance.h"
#include "type/facevec.h"

/* A value with a short header is not aligned, so its fields are copied out. */
static const void *
read_vector(const struct varlena *stored, int dims, float *scratch)
{
	const char *values = VARDATA_ANY(stored) + (offsetof(Facevec, values) - VARHDRSZ);

	if (VARSIZE_ANY_EXHDR(stored) != FACEVEC_SIZE(dims) - VARHDRSZ)
		return NULL;
	return VARATT_IS_SHORT(stored) ? memcpy(scratch, values, dims * sizeof(float)) : values;
}

/* Branch-free, so that the compiler can use vector instructions. */
static bool
all_finite(const float *values, int dims)
{
	const uint32 exponent = 0x7f800000;
	uint32 overflow = 0;
	int i = 0;

	for (; i + 2 <= dims; i += 2)
	{
		const uint64 both = UINT64CONST(0x100000001);
		uint64 pair;

		memcpy(&pair, values + i, sizeof pair);
		pair = (pair & exponent * both) + 0x00800000 * both;
		overflow |= (uint32) (pair | pair >> 32);
	}
	return !(overflow >> 31) && (i == dims || isfinite(values[i]));
}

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
		for (int i = 0; i < dims; i++)
		{
			double value;

			memcpy(&value, values + i * sizeof value, sizeof value);
			scratch[i] = (float) value;
		}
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

/* An array beside a vector column is more likely a bounding box than a second embedding. */
static const Storage storages[] = {
	{"facevec", InvalidOid, ELEMENT_FLOAT, 3, "", typmod_dims, typmod_metric, read_vector,
     copy_vector},
	{"vector", InvalidOid, ELEMENT_FLOAT, 3, "::real[]", pgvector_dims, NULL, read_vector,
     copy_vector},
	{"real[]", FLOAT4ARRAYOID, ELEMENT_FLOAT, 2, "", NULL, NULL, read_reals, facevec_from_array},
	{"float8[]", FLOAT8ARRAYOID, ELEMENT_FLOAT, 2, "", NULL, NULL, read_doubles,
     facevec_from_array},
	{"facehash", InvalidOid, ELEMENT_HASH, 1, "", NULL, always_hamming, NULL, NULL},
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
