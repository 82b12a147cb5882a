/* Result rows of the set-returning functions, after InitMaterializedSRF. */
#ifndef FACEVEC_JOIN_RESULT_H
#define FACEVEC_JOIN_RESULT_H

#include "funcapi.h"

#define MAX_RESULT_COLUMNS 8
#define NO_VALUE ((NullableDatum){.isnull = true})

/* `row` has as many columns as the function's result. */
static inline void
return_row(FunctionCallInfo fcinfo, const NullableDatum row[MAX_RESULT_COLUMNS])
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Datum values[MAX_RESULT_COLUMNS];
	bool nulls[MAX_RESULT_COLUMNS];

	for (int i = 0; i < MAX_RESULT_COLUMNS; i++)
	{
		values[i] = row[i].value;
		nulls[i] = row[i].isnull;
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

#define RETURN_ROW(fcinfo, ...) return_row(fcinfo, (NullableDatum[MAX_RESULT_COLUMNS]){__VA_ARGS__})

/* NULL where there is nothing to divide by. */
static inline NullableDatum
share_datum(uint64 part, uint64 whole)
{
	return whole ? (NullableDatum){Float8GetDatum((double) part / (double) whole)} : NO_VALUE;
}

#endif
