/* Reads a vector as people export it. Uses no server header, so it is fuzzed alone. */
#ifndef FACEVEC_COMMON_TEXT_PARSE_H
#define FACEVEC_COMMON_TEXT_PARSE_H

#include "common/metric.h"

/* Room for FACEVEC_MAX_DIMS numbers of 250 characters, more than any exporter writes. */
#define MAX_VECTOR_TEXT_MB 4

typedef enum ParseStatus
{
	PARSE_OK,
	PARSE_BLANK,
	PARSE_NO_DIMS,
	PARSE_TOO_MANY_DIMS,
	PARSE_TOO_LONG,
	PARSE_TOO_DEEP,
	PARSE_NAN,
	PARSE_INFINITE,
	PARSE_OUT_OF_RANGE,
	PARSE_NULL_ELEMENT,
	PARSE_EMPTY_ELEMENT,
	PARSE_NOT_A_NUMBER,
	PARSE_SHORTENED,
	PARSE_SEVERAL_VECTORS,
	PARSE_SEVERAL_LINES,
	PARSE_MIXED_SEPARATORS,
	PARSE_DECIMAL_COMMAS,
	PARSE_MISSING_BRACKET,
	PARSE_MISSING_QUOTE,
	PARSE_STRAY_BRACKET,
	PARSE_TRAILING_TEXT,
	PARSE_OBJECT,
} ParseStatus;

/*
 * `values` has room for FACEVEC_MAX_DIMS. `count` is set to the number of values read: on failure,
 * those before the one at fault.
 */
extern ParseStatus parse_vector(const char *text, float *values, int *count);

#endif
