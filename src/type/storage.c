#include "postgres.h"

#include <math.h>

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "type/facehash.h"
#include "type/storage.h"
#include "common/distance.h"
#include "type/facevec.h"

ValueKind
value_kind(Oid type, int32 *typmod)
{
	if (type >= FirstNormalObjectId)
		type = getBaseTypeAndTypmod(type, typmod);
	if (type == FLOAT4ARRAYOID)
		return VALUE_REALS;
	if (type == FLOAT8ARRAYOID)
		return VALUE_DOUBLES;
	if (type < FirstNormalObjectId)
		return VALUE_NONE;

	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	if (!tuple)
		elog(ERROR, "cache lookup failed for type %u", type);
	Form_pg_type form = (Form_pg_type) GETSTRUCT(tuple);
	const char *name = NameStr(form->typname);
	ValueKind kind = VALUE_NONE;

	/* The name is proof enough: only a superuser can make a base type that is not an array. */
	if (form->typtype == TYPTYPE_BASE && !OidIsValid(form->typelem))
	{
		if (strcmp(name, "facevec") == 0)
			kind = VALUE_FACEVEC;
		else if (strcmp(name, "facehash") == 0)
			kind = VALUE_HASH;
		else if (strcmp(name, "vector") == 0 && form->typlen == -1)
			kind = VALUE_PGVECTOR;
	}
	ReleaseSysCache(tuple);
	return kind;
}

static bool
is_array(ValueKind kind)
{
	return kind == VALUE_REALS || kind == VALUE_DOUBLES;
}

/* A value with a short header is not aligned, so its fields are copied out. */
static const void *
read_vector(int dims, const struct varlena *stored, void *scratch)
{
	const char *values = VARDATA_ANY(stored) + (offsetof(Facevec, values) - VARHDRSZ);

	if (VARSIZE_ANY_EXHDR(stored) != FACEVEC_SIZE(dims) - VARHDRSZ)
		return NULL;
	return VARATT_IS_SHORT(stored) ? memcpy(scratch, values, dims_bytes(dims)) : values;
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

static const void *
read_array(ValueKind kind, int dims, const struct varlena *stored, float *scratch)
{
	const char *body = VARDATA_ANY(stored) - VARHDRSZ;
	const char *values = body + ARR_OVERHEAD_NONULLS(1);
	size_t width = kind == VALUE_REALS ? sizeof(float) : sizeof(double);
	ArrayType header;

	if (VARSIZE_ANY_EXHDR(stored) + VARHDRSZ != ARR_OVERHEAD_NONULLS(1) + dims * width)
		return NULL;
	memcpy(&header.ndim, body + VARHDRSZ, sizeof header - VARHDRSZ);
	if (ARR_NDIM(&header) != 1 || ARR_HASNULL(&header))
		return NULL;

	const float *result = scratch;

	if (kind == VALUE_DOUBLES)
		for (int i = 0; i < dims; i++)
		{
			double value;

			memcpy(&value, values + i * sizeof value, sizeof value);
			scratch[i] = (float) value;
		}
	else if (VARATT_IS_SHORT(stored))
		memcpy(scratch, values, dims_bytes(dims));
	else
		result = (const float *) values;
	return all_finite(result, dims) ? result : NULL;
}

/* Frees `temporary`, first moving the value out of it. */
static const void *
move_to_scratch(const void *value, int dims, void *temporary, void *scratch)
{
	if (value && value != scratch)
		value = memcpy(scratch, value, dims_bytes(dims));
	pfree(temporary);
	return value;
}

__attribute__((nonnull)) const void *
value_try_read(ValueKind kind, int dims, Datum datum, void *scratch)
{
	if (kind == VALUE_HASH)
	{
		*(Facehash *) scratch = DatumGetFacehash(datum);
		return scratch;
	}

	struct varlena *stored = (struct varlena *) DatumGetPointer(datum);
	bool unpack = VARATT_IS_EXTERNAL(stored) || VARATT_IS_COMPRESSED(stored);

	if (unpack)
		stored = detoast_attr(stored);
	const void *value = is_array(kind) ? read_array(kind, dims, stored, scratch)
	                                   : read_vector(dims, stored, scratch);

	return unpack ? move_to_scratch(value, dims, stored, scratch) : value;
}

const void *
value_read(ValueKind kind, int dims, Datum datum, void *scratch)
{
	const void *value = value_try_read(kind, dims, datum, scratch);

	if (value)
		return value;

	Facevec *vector =
		is_array(kind) ? facevec_from_array(datum) : (Facevec *) PG_DETOAST_DATUM_COPY(datum);

	check_same_dims(vector->dims, dims);
	return move_to_scratch(vector->values, dims, vector, scratch);
}

int
value_dims(ValueKind kind, Datum datum)
{
	if (kind == VALUE_HASH)
		return HASH_DIMS;
	return (is_array(kind) ? facevec_from_array(datum) : DatumGetFacevec(datum))->dims;
}

double
value_distance(Metric metric, const void *a, const void *b, int dims)
{
	if (metric == METRIC_HAMMING)
		return hamming_distance(*(const Facehash *) a, *(const Facehash *) b);
	return face_distance(metric, a, b, dims);
}

bool
value_has_distance(Metric metric, const void *value, int dims)
{
	if (metric != METRIC_COSINE)
		return true;
	for (int i = 0; i < dims; i++)
		if (((const float *) value)[i] != 0)
			return true;
	return false;
}
