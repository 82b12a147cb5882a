/* The facehash type: input and output, casts, comparisons and the Hamming distance. */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/numeric.h"
#include "utils/varbit.h"

#include "compat.h"
#include "privacy.h"
#include "type/facehash.h"

#define HASH_BITS 64
#define HASH_DIGITS 16
#define BLANKS " \t\r\n"
#define HEX_DIGITS "0123456789abcdefABCDEF"

/*
 * A short number is taken only after 0x, as programming languages print it. Without the prefix it
 * could as well be decimal, or cut off.
 */
SQL_FUNCTION(facehash_in)
{
	const char *text = PG_GETARG_CSTRING(0);

	text += strspn(text, BLANKS);
	bool is_number = pg_strncasecmp(text, "0x", 2) == 0;
	if (is_number || strncmp(text, "\\x", 2) == 0)
		text += 2;

	size_t digits = strspn(text, HEX_DIGITS);
	const char *rest = text + digits;
	bool only_digits = rest[strspn(rest, BLANKS)] == '\0';
	bool right_length = digits == HASH_DIGITS || (is_number && digits > 0 && digits < HASH_DIGITS);

	if (!only_digits || !right_length)
		ereturn(fcinfo->context, (Datum) 0, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
		        errmsg("invalid input syntax for type facehash"),
		        only_digits
		            ? errdetail("A hash has %d hexadecimal digits, not %zu.", HASH_DIGITS, digits)
		            : errdetail("The input holds a character that is not a hexadecimal digit."),
		        errhint("Cast a decimal number through numeric, and bits through bit(64)."));
	PG_RETURN_FACEHASH(strtoull(text, NULL, 16));
}

SQL_FUNCTION(facehash_out)
{
	PG_RETURN_CSTRING(psprintf("%016llx", (unsigned long long) PG_GETARG_FACEHASH(0)));
}

Facehash
facehash_from_text(const char *text)
{
	return DatumGetFacehash(DirectFunctionCall1(facehash_in, CStringGetDatum(text)));
}

/* Languages differ in whether they print 64 bits with a sign, so both ranges are taken. */
Facehash
facehash_from_numeric(Datum number)
{
	const char *text = numeric_normalize(DatumGetNumeric(number));
	char *end;

	errno = 0;

	Facehash hash = *text == '-' ? (Facehash) strtoll(text, &end, 10) : strtoull(text, &end, 10);

	if (errno != 0 || *end != '\0')
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
		        errmsg("value out of range for type facehash"),
		        errdetail("A hash is a whole number from -2^63 to 2^64 - 1."));
	return hash;
}

static Facehash
from_big_endian(const void *bytes, size_t bits)
{
	Facehash big_endian;

	if (bits != HASH_BITS)
		ereport(ERROR, errcode(ERRCODE_STRING_DATA_LENGTH_MISMATCH),
		        errmsg("a facehash has %d bits, not %zu", HASH_BITS, bits));
	memcpy(&big_endian, bytes, sizeof big_endian);
	return pg_ntoh64(big_endian);
}

Facehash
facehash_from_bytes(Datum bytes)
{
	bytea *value = DatumGetByteaPP(bytes);

	return from_big_endian(VARDATA_ANY(value), (size_t) VARSIZE_ANY_EXHDR(value) * BITS_PER_BYTE);
}

Facehash
facehash_from_bits(Datum bits)
{
	VarBit *value = DatumGetVarBitP(bits);

	return from_big_endian(VARBITS(value), VARBITLEN(value));
}

SQL_FUNCTION(facehash_from_bit)
{
	PG_RETURN_FACEHASH(facehash_from_bits(PG_GETARG_DATUM(0)));
}

SQL_FUNCTION(facehash_to_bit)
{
	Facehash big_endian = pg_hton64(PG_GETARG_FACEHASH(0));
	VarBit *bits = palloc(VARBITTOTALLEN(HASH_BITS));

	SET_VARSIZE(bits, VARBITTOTALLEN(HASH_BITS));
	VARBITLEN(bits) = HASH_BITS;
	memcpy(VARBITS(bits), &big_endian, sizeof big_endian);
	PG_RETURN_VARBIT_P(bits);
}

SQL_FUNCTION(facehash_distance)
{
	PG_RETURN_FLOAT8(hamming_distance(PG_GETARG_FACEHASH(0), PG_GETARG_FACEHASH(1)));
}

/* Unsigned, so that hashes sort as their text does. */
SQL_FUNCTION(facehash_cmp)
{
	Facehash a = PG_GETARG_FACEHASH(0);
	Facehash b = PG_GETARG_FACEHASH(1);

	PG_RETURN_INT32((a > b) - (a < b));
}

#define COMPARISON(name, op)                                                                       \
	SQL_FUNCTION(name)                                                                             \
	{                                                                                              \
		PG_RETURN_BOOL(PG_GETARG_FACEHASH(0) op PG_GETARG_FACEHASH(1));                            \
	}

COMPARISON(facehash_eq, ==)
COMPARISON(facehash_ne, !=)
COMPARISON(facehash_lt, <)
COMPARISON(facehash_le, <=)
COMPARISON(facehash_gt, >)
COMPARISON(facehash_ge, >=)
