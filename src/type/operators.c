/* Distances, arithmetic, comparison and hashing. */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"

#include "common/distance.h"
#include "privacy.h"
#include "type/convert.h"
#include "type/facevec.h"

static Datum
return_distance(FunctionCallInfo fcinfo, Metric metric, const Facevec *a, const Facevec *b)
{
	check_same_dims(a->dims, b->dims);

	double distance = face_distance(metric, a->values, b->values, a->dims);

	/* PostgreSQL's NaN is larger than every number, so 1 - NaN would pass any threshold. */
	if (isnan(distance))
		PG_RETURN_NULL();
	PG_RETURN_FLOAT8(distance);
}

/* Between two vectors, an array and a vector, and any two probes. */
#define DISTANCE_FUNCTIONS(name, metric)                                                           \
	SQL_FUNCTION(facevec_##name)                                                                   \
	{                                                                                              \
		return return_distance(fcinfo, metric, PG_GETARG_FACEVEC(0), PG_GETARG_FACEVEC(1));        \
	}                                                                                              \
	SQL_FUNCTION(facevec_array_##name)                                                             \
	{                                                                                              \
		return return_distance(fcinfo, metric, facevec_from_array(PG_GETARG_DATUM(0)),             \
		                       PG_GETARG_FACEVEC(1));                                              \
	}                                                                                              \
	SQL_FUNCTION(facevec_any_##name)                                                               \
	{                                                                                              \
		return return_distance(fcinfo, metric, argument_as_facevec(fcinfo, 0),                     \
		                       argument_as_facevec(fcinfo, 1));                                    \
	}

DISTANCE_FUNCTIONS(cosine_distance, METRIC_COSINE)
DISTANCE_FUNCTIONS(l2_distance, METRIC_L2)
DISTANCE_FUNCTIONS(negative_inner_product, METRIC_IP)

SQL_FUNCTION(face_score)
{
	return return_distance(fcinfo, METRIC_SCORE, PG_GETARG_FACEVEC(0), PG_GETARG_FACEVEC(1));
}

SQL_FUNCTION(facevec_inner_product)
{
	Facevec *a = PG_GETARG_FACEVEC(0), *b = PG_GETARG_FACEVEC(1);

	check_same_dims(a->dims, b->dims);
	PG_RETURN_FLOAT8(face_dot(a->values, b->values, a->dims));
}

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

/* The parser takes the untyped 2 of v * '2' or v * $1 for a vector, so a lone value scales. */
SQL_FUNCTION(facevec_multiply_elements)
{
	Facevec *a = PG_GETARG_FACEVEC(0), *b = PG_GETARG_FACEVEC(1);

	if (a->dims == 1 || b->dims == 1)
		PG_RETURN_POINTER(b->dims == 1 ? scaled(a, b->values[0], 1) : scaled(b, a->values[0], 1));
	check_same_dims(a->dims, b->dims);

	Facevec *result = facevec_new(a->dims);

	for (int i = 0; i < a->dims; i++)
		result->values[i] = result_to_float((double) a->values[i] * b->values[i]);
	PG_RETURN_POINTER(result);
}

SQL_FUNCTION(facevec_concatenate)
{
	Facevec *a = PG_GETARG_FACEVEC(0), *b = PG_GETARG_FACEVEC(1);

	check_dims(a->dims + b->dims);

	Facevec *result = facevec_new(a->dims + b->dims);

	memcpy(result->values, a->values, a->dims * sizeof(float));
	memcpy(result->values + a->dims, b->values, b->dims * sizeof(float));
	PG_RETURN_POINTER(result);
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
