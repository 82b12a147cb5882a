/* Distances, arithmetic, comparison and hashing. */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"

#include "common/distance.h"
#include "privacy.h"
#include "type/facevec.h"

static Datum
return_distance(FunctionCallInfo fcinfo, Metric metric, const Facevec *a)
{
	Facevec *b = PG_GETARG_FACEVEC(1);

	check_same_dims(a->dims, b->dims);

	double distance = face_distance(metric, a->values, b->values, a->dims);

	/* PostgreSQL's NaN is larger than every number, so 1 - NaN would pass any threshold. */
	if (isnan(distance))
		PG_RETURN_NULL();
	PG_RETURN_FLOAT8(distance);
}

#define DISTANCE_FUNCTION(name, metric, read_left)                                                 \
	SQL_FUNCTION(name)                                                                             \
	{                                                                                              \
		return return_distance(fcinfo, metric, read_left(PG_GETARG_DATUM(0)));                     \
	}

DISTANCE_FUNCTION(facevec_cosine_distance, METRIC_COSINE, DatumGetFacevec)
DISTANCE_FUNCTION(facevec_l2_distance, METRIC_L2, DatumGetFacevec)
DISTANCE_FUNCTION(facevec_negative_inner_product, METRIC_IP, DatumGetFacevec)
DISTANCE_FUNCTION(facevec_array_cosine_distance, METRIC_COSINE, facevec_from_array)
DISTANCE_FUNCTION(facevec_array_l2_distance, METRIC_L2, facevec_from_array)
DISTANCE_FUNCTION(facevec_array_negative_inner_product, METRIC_IP, facevec_from_array)
DISTANCE_FUNCTION(face_score, METRIC_SCORE, DatumGetFacevec)

SQL_FUNCTION(face_similarity)
{
	Facevec *a = PG_GETARG_FACEVEC(0), *b = PG_GETARG_FACEVEC(1);

	check_same_dims(a->dims, b->dims);

	double cosine = face_cosine(a->values, b->values, a->dims);

	/* A zero vector is the worst match. NULL would come first in ORDER BY ... DESC. */
	PG_RETURN_FLOAT8(isnan(cosine) ? -1 : cosine);
}

SQL_FUNCTION(face_dims)
{
	PG_RETURN_INT32(PG_GETARG_FACEVEC(0)->dims);
}

static double
norm(const Facevec *vector)
{
	return sqrt(face_dot(vector->values, vector->values, vector->dims));
}

SQL_FUNCTION(face_norm)
{
	PG_RETURN_FLOAT8(norm(PG_GETARG_FACEVEC(0)));
}

static Facevec *
scaled(const Facevec *vector, double factor, double divisor)
{
	Facevec *result = facevec_new(vector->dims);

	if (!isfinite(factor) || !isfinite(divisor))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("cannot scale a facevec by NaN or infinity"));
	if (divisor == 0)
		ereport(ERROR, errcode(ERRCODE_DIVISION_BY_ZERO), errmsg("division by zero"));
	for (int i = 0; i < vector->dims; i++)
		result->values[i] = result_to_float(vector->values[i] * factor / divisor);
	return result;
}

SQL_FUNCTION(face_normalize)
{
	Facevec *vector = PG_GETARG_FACEVEC(0);
	double length = norm(vector);

	PG_RETURN_POINTER(length == 0 ? vector : scaled(vector, 1, length));
}

SQL_FUNCTION(facevec_multiply)
{
	PG_RETURN_POINTER(scaled(PG_GETARG_FACEVEC(0), PG_GETARG_FLOAT8(1), 1));
}

SQL_FUNCTION(facevec_multiply_commuted)
{
	PG_RETURN_POINTER(scaled(PG_GETARG_FACEVEC(1), PG_GETARG_FLOAT8(0), 1));
}

SQL_FUNCTION(facevec_divide)
{
	PG_RETURN_POINTER(scaled(PG_GETARG_FACEVEC(0), 1, PG_GETARG_FLOAT8(1)));
}

static Facevec *
added(const Facevec *a, const Facevec *b, double sign)
{
	Facevec *result = facevec_new(a->dims);

	check_same_dims(a->dims, b->dims);
	for (int i = 0; i < a->dims; i++)
		result->values[i] = result_to_float(a->values[i] + sign * b->values[i]);
	return result;
}

SQL_FUNCTION(facevec_add)
{
	PG_RETURN_POINTER(added(PG_GETARG_FACEVEC(0), PG_GETARG_FACEVEC(1), 1));
}

SQL_FUNCTION(facevec_subtract)
{
	PG_RETURN_POINTER(added(PG_GETARG_FACEVEC(0), PG_GETARG_FACEVEC(1), -1));
}

/* Orders as arrays do. Frees its copies, because sorts and index builds do not. */
static int
compare_arguments(FunctionCallInfo fcinfo)
{
	Facevec *a = PG_GETARG_FACEVEC(0), *b = PG_GETARG_FACEVEC(1);
	int order = 0;

	for (int i = 0; order == 0 && i < Min(a->dims, b->dims); i++)
		order = (a->values[i] > b->values[i]) - (a->values[i] < b->values[i]);
	if (order == 0)
		order = (a->dims > b->dims) - (a->dims < b->dims);
	PG_FREE_IF_COPY(a, 0);
	PG_FREE_IF_COPY(b, 1);
	return order;
}

#define COMPARISON_FUNCTION(name, holds)                                                           \
	SQL_FUNCTION(name)                                                                             \
	{                                                                                              \
		int order = compare_arguments(fcinfo);                                                     \
		PG_RETURN_BOOL(holds);                                                                     \
	}

COMPARISON_FUNCTION(facevec_lt, order < 0)
COMPARISON_FUNCTION(facevec_le, order <= 0)
COMPARISON_FUNCTION(facevec_eq, order == 0)
COMPARISON_FUNCTION(facevec_ne, order != 0)
COMPARISON_FUNCTION(facevec_ge, order >= 0)
COMPARISON_FUNCTION(facevec_gt, order > 0)

SQL_FUNCTION(facevec_cmp)
{
	PG_RETURN_INT32(compare_arguments(fcinfo));
}

static uint64
hash_vector(Datum datum, uint64 seed)
{
	Facevec *copy = (Facevec *) PG_DETOAST_DATUM_COPY(datum);

	/* -0 equals 0, so it must hash alike. */
	for (int i = 0; i < copy->dims; i++)
		copy->values[i] += 0.0F;

	uint64 hash = hash_bytes_extended((const unsigned char *) copy->values,
	                                  (int) (copy->dims * sizeof(float)), seed);

	pfree(copy);
	return hash;
}

SQL_FUNCTION(facevec_hash)
{
	PG_RETURN_UINT32((uint32) hash_vector(PG_GETARG_DATUM(0), 0));
}

SQL_FUNCTION(facevec_hash_extended)
{
	PG_RETURN_UINT64(hash_vector(PG_GETARG_DATUM(0), PG_GETARG_INT64(1)));
}
