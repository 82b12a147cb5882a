/* The rules that every value keeps, and the type modifier. */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/float.h"

#include "compat.h"
#include "privacy.h"
#include "type/facevec.h"

/* A type modifier is the dimensions, with the metric above them. */
#define TYPMOD_METRIC_SHIFT 16

static const char *const metric_names[] = {
	[METRIC_NONE] = "none", [METRIC_COSINE] = "cosine", [METRIC_L2] = "l2",
	[METRIC_IP] = "ip",     [METRIC_SCORE] = "score",   [METRIC_HAMMING] = "hamming",
};

Facevec *
facevec_new(int dims)
{
	Assert(dims >= 1 && dims <= FACEVEC_MAX_DIMS);

	Facevec *vector = palloc0(FACEVEC_SIZE(dims));

	SET_VARSIZE(vector, FACEVEC_SIZE(dims));
	vector->dims = (int16) dims;
	return vector;
}

void
check_dims(int64 dims)
{
	if (dims < 1)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("facevec must have at least 1 dimension"));
	if (dims > FACEVEC_MAX_DIMS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		        errmsg("facevec cannot have more than %d dimensions", FACEVEC_MAX_DIMS));
}

void
check_same_dims(int a, int b)
{
	if (a != b)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("different facevec dimensions %d and %d", a, b),
		        errhint("Only vectors from the same model can be compared."));
}

bool
check_typmod(int32 typmod, int dims, struct Node *soft_errors)
{
	int expected = typmod_dims(typmod);

	if (expected != 0 && expected != dims)
		ereturn(
			soft_errors, false, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("expected %d dimensions, not %d", expected, dims),
			errhint("Check that the vector is whole, and from the model that the column is for."));
	return true;
}

bool
all_finite(const float *values, int dims)
{
	int faults = 0;

	/* No early exit, so that the compiler vectorizes it. */
	for (int i = 0; i < dims; i++)
		faults |= !(fabsf(values[i]) <= FLT_MAX);
	return !faults;
}

void
check_finite(const Facevec *vector)
{
	if (all_finite(vector->values, vector->dims))
		return;
	for (int i = 0; i < vector->dims; i++)
		if (!isfinite(vector->values[i]))
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			        isnan(vector->values[i]) ? errmsg("NaN not allowed in facevec")
			                                 : errmsg("infinite value not allowed in facevec"),
			        errdetail("Element %d is not a finite float32.", i + 1));
}

float
result_to_float(double value)
{
	if (isinf((float) value))
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
		        errmsg("value out of range: overflow"));
	return (float) value;
}

Metric
metric_from_name(const char *name)
{
	for (Metric metric = METRIC_COSINE; metric <= METRIC_HAMMING; metric++)
		if (pg_strcasecmp(name, metric_names[metric]) == 0)
			return metric;
	if (pg_strcasecmp(name, "euclidean") == 0)
		return METRIC_L2;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown metric \"%s\"", name),
	        errhint("The metrics are cosine, l2, ip and score; for facehash, hamming."));
}

const char *
metric_name(Metric metric)
{
	Assert(metric < lengthof(metric_names));
	return metric_names[metric];
}

int
typmod_dims(int32 typmod)
{
	return typmod < 0 ? 0 : typmod & ((1 << TYPMOD_METRIC_SHIFT) - 1);
}

Metric
typmod_metric(int32 typmod)
{
	int metric = typmod >> TYPMOD_METRIC_SHIFT;

	/* A direct call of facevec_apply_typmod can give a new table's column any modifier. */
	return typmod < 0 || metric > METRIC_SCORE ? METRIC_NONE : (Metric) metric;
}

static int
dims_from_modifier(const char *text)
{
	char *end;
	long dims = strtol(text, &end, 10);

	if (*end || dims < 1 || dims > FACEVEC_MAX_DIMS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("dimensions for type facevec must be a whole number from 1 to %d",
		               FACEVEC_MAX_DIMS),
		        errhint("Write facevec(512), or with the model's metric, facevec(128, l2)."));
	return (int) dims;
}

SQL_FUNCTION(facevec_typmod_in)
{
	Datum *parts;
	int count;

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(0), CSTRINGOID, -2, false, TYPALIGN_CHAR, &parts, NULL,
	                  &count);
	if (count < 1 || count > 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid type modifier"),
		        errhint("Write facevec(512), or with the model's metric, facevec(128, l2)."));

	int dims = dims_from_modifier(DatumGetCString(parts[0]));
	Metric metric = count == 2 ? metric_from_name(DatumGetCString(parts[1])) : METRIC_NONE;

	if (metric == METRIC_HAMMING)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("metric hamming is for type facehash"),
		        errhint("The metrics of facevec are cosine, l2, ip and score."));
	PG_RETURN_INT32(dims | (int) metric << TYPMOD_METRIC_SHIFT);
}

SQL_FUNCTION(facevec_typmod_out)
{
	int32 typmod = PG_GETARG_INT32(0);
	Metric metric = typmod_metric(typmod);

	if (metric == METRIC_NONE)
		PG_RETURN_CSTRING(psprintf("(%d)", typmod_dims(typmod)));
	PG_RETURN_CSTRING(psprintf("(%d,%s)", typmod_dims(typmod), metric_name(metric)));
}

SQL_FUNCTION(facevec_apply_typmod)
{
	Facevec *vector = PG_GETARG_FACEVEC(0);

	check_typmod(PG_GETARG_INT32(1), vector->dims, NULL);
	PG_RETURN_POINTER(vector);
}

/* Lets ALTER TABLE change a column's metric without rewriting the table. */
SQL_FUNCTION(facevec_typmod_support)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	if (!IsA(request, SupportRequestSimplify))
		PG_RETURN_POINTER(NULL);

	List *arguments = ((SupportRequestSimplify *) request)->fcall->args;
	Node *source = linitial(arguments);
	Const *target = lsecond(arguments);

	if (!IsA(target, Const) || target->constisnull ||
	    typmod_dims(DatumGetInt32(target->constvalue)) != typmod_dims(exprTypmod(source)))
		PG_RETURN_POINTER(NULL);
	PG_RETURN_POINTER(relabel_to_typmod(source, DatumGetInt32(target->constvalue)));
}
