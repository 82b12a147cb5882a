/* avg, sum and variance, element by element and in double. */
#include "postgres.h"

#include "compat.h"
#include "privacy.h"
#include "type/facevec.h"

/* A varlena, so that it travels between parallel workers as it is. */
typedef struct Moments
{
	int32 vl_len_;
	int32 dims;
	int64 count;
	struct
	{
		double sum;
		double squares; /* of the deviations from the mean: a common offset cancels nothing */
	} of[FLEXIBLE_ARRAY_MEMBER];
} Moments;

static Moments *
state_for(FunctionCallInfo fcinfo, int dims)
{
	size_t size = offsetof(Moments, of) + dims * sizeof(((Moments *) NULL)->of[0]);
	MemoryContext context;
	Moments *state;

	if (!AggCheckCallContext(fcinfo, &context))
		elog(ERROR, "aggregate function called in non-aggregate context");
	if (!PG_ARGISNULL(0))
	{
		state = (Moments *) PG_GETARG_POINTER(0);
		check_same_dims(state->dims, dims);
		return state;
	}
	state = MemoryContextAllocZero(context, size);
	SET_VARSIZE(state, size);
	state->dims = dims;
	return state;
}

static Datum
return_state_unchanged(FunctionCallInfo fcinfo)
{
	fcinfo->isnull = PG_ARGISNULL(0);
	return PG_GETARG_DATUM(0);
}

SQL_FUNCTION(facevec_accumulate)
{
	if (PG_ARGISNULL(1))
		return return_state_unchanged(fcinfo);

	Facevec *vector = PG_GETARG_FACEVEC(1);
	Moments *state = state_for(fcinfo, vector->dims);
	double before = (double) state->count++;
	double weight = before > 0 ? 1 / (before * (before + 1)) : 0;

	for (int i = 0; i < state->dims; i++)
	{
		double deviation = before * vector->values[i] - state->of[i].sum;

		state->of[i].squares += deviation * deviation * weight;
		state->of[i].sum += vector->values[i];
	}
	PG_RETURN_POINTER(state);
}

SQL_FUNCTION(facevec_combine)
{
	if (PG_ARGISNULL(1))
		return return_state_unchanged(fcinfo);

	Moments *other = (Moments *) PG_GETARG_POINTER(1);
	Moments *state = state_for(fcinfo, other->dims);
	double m = (double) state->count, n = (double) other->count;
	double weight = m > 0 ? 1 / (m * n * (m + n)) : 0;

	for (int i = 0; i < state->dims; i++)
	{
		double deviation = m * other->of[i].sum - n * state->of[i].sum;

		state->of[i].squares += other->of[i].squares + deviation * deviation * weight;
		state->of[i].sum += other->of[i].sum;
	}
	state->count += other->count;
	PG_RETURN_POINTER(state);
}

/* Serializes and deserializes; the copy is aligned for doubles. */
SQL_FUNCTION(facevec_copy_moments)
{
	PG_RETURN_POINTER(PG_DETOAST_DATUM_COPY(PG_GETARG_DATUM(0)));
}

static Facevec *
divided_sums(const Moments *state, int64 divisor)
{
	Facevec *result = facevec_new(state->dims);

	for (int i = 0; i < state->dims; i++)
		result->values[i] = result_to_float(state->of[i].sum / (double) divisor);
	return result;
}

SQL_FUNCTION(facevec_sum_final)
{
	PG_RETURN_POINTER(divided_sums((Moments *) PG_GETARG_POINTER(0), 1));
}

SQL_FUNCTION(facevec_avg_final)
{
	Moments *state = (Moments *) PG_GETARG_POINTER(0);

	PG_RETURN_POINTER(divided_sums(state, state->count));
}

SQL_FUNCTION(facevec_variance_final)
{
	Moments *state = (Moments *) PG_GETARG_POINTER(0);

	if (state->count < 2)
		PG_RETURN_NULL();

	Facevec *result = facevec_new(state->dims);

	for (int i = 0; i < state->dims; i++)
		result->values[i] = result_to_float(state->of[i].squares / (double) (state->count - 1));
	PG_RETURN_POINTER(result);
}
