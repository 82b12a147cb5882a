/* Conversions to and from arrays and jsonb. */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/jsonb.h"
#include "utils/numeric.h"

#include "common/text/number.h"
#include "common/text/parse.h"
#include "privacy.h"
#include "type/facevec.h"

static char *
numeric_text(Datum number)
{
	return DatumGetCString(DirectFunctionCall1(numeric_out, number));
}

/* Through text: numeric_float4 would put a value that is out of range in its message. */
static float
numeric_to_float(Datum number)
{
	char *text = numeric_text(number);
	float value;

	if (!read_number(text, &value))
		value = numeric_is_nan(DatumGetNumeric(number)) ? NAN : INFINITY;
	pfree(text);
	return value;
}

static void
convert_numerics(ArrayType *array, float *values)
{
	Datum *numbers;
	int count;

	deconstruct_array(array, NUMERICOID, -1, false, TYPALIGN_INT, &numbers, NULL, &count);
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		values[i] = numeric_to_float(numbers[i]);
	}
	pfree(numbers);
}

#define CONVERT_ELEMENTS(type)                                                                     \
	for (int i = 0; i < dims; i++)                                                                 \
	vector->values[i] = (float) ((const type *) ARR_DATA_PTR(array))[i]

Facevec *
facevec_from_array(Datum datum)
{
	ArrayType *array = DatumGetArrayTypeP(datum);
	int dims = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));

	if (dims > 0 && ARR_DIMS(array)[ARR_NDIM(array) - 1] != dims)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("array must be 1-D"),
		        errdetail("It holds more than one vector."));
	check_dims(dims);
	if (array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		        errmsg("array must not contain nulls"));

	Facevec *vector = facevec_new(dims);

	switch (ARR_ELEMTYPE(array))
	{
		case FLOAT4OID:
			memcpy(vector->values, ARR_DATA_PTR(array), dims * sizeof(float));
			break;
		case FLOAT8OID:
			CONVERT_ELEMENTS(float8);
			break;
		case INT2OID:
			CONVERT_ELEMENTS(int16);
			break;
		case INT4OID:
			CONVERT_ELEMENTS(int32);
			break;
		case INT8OID:
			CONVERT_ELEMENTS(int64);
			break;
		case NUMERICOID:
			convert_numerics(array, vector->values);
			break;
		default:
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			        errmsg("cannot convert an array of %s to facevec",
			               format_type_be(ARR_ELEMTYPE(array))));
	}
	check_finite(vector);
	if ((Pointer) array != DatumGetPointer(datum))
		pfree(array);
	return vector;
}

SQL_FUNCTION(facevec_cast_array)
{
	PG_RETURN_POINTER(facevec_from_array(PG_GETARG_DATUM(0)));
}

static ArrayType *
new_array(Oid element_type, size_t element_size, int count)
{
	size_t size = ARR_OVERHEAD_NONULLS(1) + element_size * count;
	ArrayType *array = palloc0(size);

	SET_VARSIZE(array, size);
	array->ndim = 1;
	array->elemtype = element_type;
	ARR_DIMS(array)[0] = count;
	ARR_LBOUND(array)[0] = 1;
	return array;
}

SQL_FUNCTION(facevec_to_float4)
{
	Facevec *vector = PG_GETARG_FACEVEC(0);
	ArrayType *array = new_array(FLOAT4OID, sizeof(float4), vector->dims);

	memcpy(ARR_DATA_PTR(array), vector->values, vector->dims * sizeof(float4));
	PG_RETURN_ARRAYTYPE_P(array);
}

SQL_FUNCTION(facevec_to_float8)
{
	Facevec *vector = PG_GETARG_FACEVEC(0);
	ArrayType *array = new_array(FLOAT8OID, sizeof(float8), vector->dims);
	float8 *values = (float8 *) ARR_DATA_PTR(array);

	for (int i = 0; i < vector->dims; i++)
		values[i] = vector->values[i];
	PG_RETURN_ARRAYTYPE_P(array);
}

SQL_FUNCTION(facevec_to_jsonb)
{
	return DirectFunctionCall1(jsonb_in, DirectFunctionCall1(facevec_out, PG_GETARG_DATUM(0)));
}

static void
check_jsonb_size(size_t bytes)
{
	if (bytes > MAX_VECTOR_TEXT_MB << 20)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		        errmsg("jsonb of a facevec cannot be larger than %d MB", MAX_VECTOR_TEXT_MB));
}

/* Unlike JsonbToCString, stops at the limit: a number of ten bytes can print as 131,072 digits. */
static char *
print_jsonb(Jsonb *json)
{
	static const char *const marks[] = {[WJB_BEGIN_ARRAY] = "[",
	                                    [WJB_END_ARRAY] = "]",
	                                    [WJB_BEGIN_OBJECT] = "{",
	                                    [WJB_END_OBJECT] = "}"};
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	JsonbIteratorToken token;
	JsonbValue value;
	StringInfoData text;
	bool after_item = false;

	initStringInfo(&text);
	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		bool closes = token == WJB_END_ARRAY || token == WJB_END_OBJECT;

		if (after_item && !closes)
			appendStringInfoChar(&text, ',');
		after_item = closes || token == WJB_ELEM || token == WJB_VALUE;
		if (token >= WJB_BEGIN_ARRAY)
			appendStringInfoString(&text, marks[token]);
		else if (value.type == jbvNumeric)
			appendStringInfoString(&text, numeric_text(NumericGetDatum(value.val.numeric)));
		else if (value.type == jbvString)
			escape_json(&text, pnstrdup(value.val.string.val, value.val.string.len));
		else
			appendStringInfoString(&text, value.type == jbvNull ? "null" : "boolean");
		if (token == WJB_KEY)
			appendStringInfoChar(&text, ':');
		check_jsonb_size(text.len);
	}
	return text.data;
}

/* Through text, so a batch of one, quoted numbers and a vector in a string are read too. */
Facevec *
facevec_from_json(Datum jsonb)
{
	Jsonb *json = DatumGetJsonbP(jsonb);
	JsonbValue scalar;

	check_jsonb_size(VARSIZE(json));
	if (JsonbExtractScalar(&json->root, &scalar) && scalar.type == jbvString)
		return facevec_from_text(pnstrdup(scalar.val.string.val, scalar.val.string.len));
	return facevec_from_text(print_jsonb(json));
}

SQL_FUNCTION(facevec_from_jsonb)
{
	Jsonb *json = PG_GETARG_JSONB_P(0);
	JsonbValue scalar;

	if (JsonbExtractScalar(&json->root, &scalar) && scalar.type == jbvNull)
		PG_RETURN_NULL();
	PG_RETURN_POINTER(facevec_from_json(JsonbPGetDatum(json)));
}
