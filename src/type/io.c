/* Text and binary input and output. Both formats and the SQLSTATEs are pgvector's. */
#include "postgres.h"

#include "common/shortest_dec.h"
#include "libpq/pqformat.h"
#include "port/pg_bswap.h"

#include "common/text/parse.h"
#include "common/vectorized.h"
#include "compat.h"
#include "privacy.h"
#include "type/facevec.h"

#define SYNTAX ERRCODE_INVALID_TEXT_REPRESENTATION
#define INVALID "invalid input syntax for type facevec: "
#define EXAMPLE "Write a vector as [1,2.5,-3]."
#define CUT_OFF "The text may have been cut off, or split at its commas by a CSV reader."
#define ONE_EACH "Store each vector in a row of its own, or use facevec[]."

/* No message repeats the input: it is biometric data. */
static const struct
{
	int code;
	const char *message;
	const char *detail; /* takes the position of the element at fault */
	const char *hint;
} parse_errors[] = {
	[PARSE_BLANK] = {SYNTAX, INVALID "empty text", NULL, "Use NULL where no face was found."},
	[PARSE_NO_DIMS] = {ERRCODE_DATA_EXCEPTION, "facevec must have at least 1 dimension",
                       "The vector has no dimensions.", "Use NULL where no face was found."},
	[PARSE_TOO_MANY_DIMS] = {ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                             "facevec cannot have more than " CppAsString2(
								 FACEVEC_MAX_DIMS) " dimensions"},
	[PARSE_TOO_LONG] = {ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                        "text of a facevec cannot be longer than " CppAsString2(
							MAX_VECTOR_TEXT_MB) " MB",
                        "A facevec has at most " CppAsString2(FACEVEC_MAX_DIMS) " dimensions."},
	[PARSE_TOO_DEEP] = {SYNTAX, INVALID "brackets nested too deeply", NULL, EXAMPLE},
	[PARSE_NAN] = {ERRCODE_DATA_EXCEPTION, "NaN not allowed in facevec", "Element %d is NaN.",
                   "The model may have failed on this image."},
	[PARSE_INFINITE] = {ERRCODE_DATA_EXCEPTION, "infinite value not allowed in facevec",
                        "Element %d is infinite."},
	[PARSE_OUT_OF_RANGE] = {ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
                            "value out of range for type facevec",
                            "Element %d is too large for float32."},
	[PARSE_NULL_ELEMENT] = {SYNTAX, INVALID "null element", "Element %d is null.",
                            "Every element must be a number."},
	[PARSE_EMPTY_ELEMENT] = {SYNTAX, INVALID "empty element",
                             "The element at position %d is empty.",
                             "Look for a missing cell or a spare separator."},
	[PARSE_NOT_A_NUMBER] = {SYNTAX, INVALID "not a number", "Element %d is not a decimal number.",
                            EXAMPLE " Leave out any heading, comment or unit."},
	[PARSE_SHORTENED] =
		{SYNTAX, INVALID "array was shortened when printed",
         "NumPy, PyTorch and others print \"...\" in place of the middle of a long array.",
         "Those values are lost. Export the array again, with tolist()."},
	[PARSE_SEVERAL_VECTORS] = {SYNTAX, INVALID "more than one vector", NULL, ONE_EACH},
	[PARSE_SEVERAL_LINES] =
		{SYNTAX, INVALID "more than one vector",
         "There are several lines, and several values or a decimal comma in a line.",
         ONE_EACH " If it is one vector, put it in brackets."},
	[PARSE_MIXED_SEPARATORS] = {SYNTAX, INVALID "mixed separators or a decimal comma",
                                "The separator before element %d differs from the earlier ones.",
                                "Write decimals with a point, and keep to one separator."},
	[PARSE_DECIMAL_COMMAS] =
		{SYNTAX, INVALID "decimal commas",
         "A comma within a number cannot be told from one between numbers.",
         "Write decimals with a point, and whole numbers without leading zeros."},
	[PARSE_MISSING_BRACKET] = {SYNTAX, INVALID "missing closing bracket", NULL, CUT_OFF},
	[PARSE_MISSING_QUOTE] = {SYNTAX, INVALID "missing closing quote", NULL, CUT_OFF},
	[PARSE_STRAY_BRACKET] = {SYNTAX, INVALID "missing opening bracket", NULL, CUT_OFF},
	[PARSE_TRAILING_TEXT] = {SYNTAX, INVALID "text after the end of the vector", NULL, EXAMPLE},
	[PARSE_OBJECT] = {SYNTAX, INVALID "an object, not an array", NULL,
                      "Pick the array out first, as in (value::jsonb -> 'embedding')::facevec."},
};

/* Returns NULL if the error went to `soft_errors`. */
static Facevec *
read_text(const char *text, struct Node *soft_errors)
{
	static float values[FACEVEC_MAX_DIMS];
	int count;
	ParseStatus status = parse_vector(text, values, &count);

	if (status != PARSE_OK)
	{
		const char *detail = parse_errors[status].detail, *hint = parse_errors[status].hint;

		ereturn(soft_errors, NULL, errcode(parse_errors[status].code),
		        errmsg("%s", parse_errors[status].message),
		        detail ? errdetail(detail, count + 1) : 0, hint ? errhint("%s", hint) : 0);
	}

	Facevec *vector = facevec_new(count);

	memcpy(vector->values, values, count * sizeof(float));
	return vector;
}

Facevec *
facevec_from_text(const char *text)
{
	return read_text(text, NULL);
}

SQL_FUNCTION(facevec_in)
{
	Facevec *vector = read_text(PG_GETARG_CSTRING(0), fcinfo->context);

	if (!vector || !check_typmod(PG_GETARG_INT32(2), vector->dims, fcinfo->context))
		PG_RETURN_NULL();
	PG_RETURN_POINTER(vector);
}

SQL_FUNCTION(facevec_out)
{
	Facevec *vector = PG_GETARG_FACEVEC(0);
	char *text = palloc(vector->dims * FLOAT_SHORTEST_DECIMAL_LEN + 2);
	char *at = text;

	for (int i = 0; i < vector->dims; i++)
	{
		*at++ = i == 0 ? '[' : ',';
		at += float_to_shortest_decimal_bufn(vector->values[i], at);
	}
	*at++ = ']';
	*at = '\0';
	PG_FREE_IF_COPY(vector, 0);
	PG_RETURN_CSTRING(text);
}

/* Copies floats to or from network byte order; neither side need be aligned. */
VECTORIZED static void
copy_network_floats(char *restrict to, const char *restrict from, size_t count)
{
	for (size_t i = 0; i < count; i++)
	{
		uint32 bits;

		memcpy(&bits, from + i * sizeof(bits), sizeof(bits));
		bits = pg_ntoh32(bits);
		memcpy(to + i * sizeof(bits), &bits, sizeof(bits));
	}
}

SQL_FUNCTION(facevec_recv)
{
	StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
	int dims = (int16) pq_getmsgint(message, sizeof(int16));
	int unused = (int16) pq_getmsgint(message, sizeof(int16));

	check_dims(dims);
	check_typmod(PG_GETARG_INT32(2), dims, NULL);
	if (unused != 0)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("invalid header in binary facevec"),
		        errdetail("The two bytes after the dimensions must be zero."),
		        errhint("For an array's raw bytes, use face_from_bytes."));

	Facevec *vector = facevec_new(dims);

	copy_network_floats((char *) vector->values, pq_getmsgbytes(message, dims * sizeof(float)),
	                    dims);
	check_finite(vector);
	PG_RETURN_POINTER(vector);
}

SQL_FUNCTION(facevec_send)
{
	Facevec *vector = PG_GETARG_FACEVEC(0);
	Facevec *message = facevec_new(vector->dims); /* as a bytea, it has the format's layout */

	message->dims = (int16) pg_hton16(vector->dims);
	copy_network_floats((char *) message->values, (const char *) vector->values, vector->dims);
	PG_RETURN_BYTEA_P(message);
}
