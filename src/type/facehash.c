/* The facehash type: input and output, casts, comparisons and the Hamming distance. */
#include "postgres.h"

#include "port/pg_bswap.h"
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
		        errhint("Cast a decimal number through bigint, and bits through bit(64)."));
	PG_RETURN_FACEHASH(strtoull(text, NULL, 16));
}

SQL_FUNCTION(facehash_out)
{
	PG_RETURN_CSTRING(psprintf("%016llx", (unsigned long long) PG_GETARG_FACEHASH(0)));
}

SQL_FUNCTION(facehash_from_bit)
{
	VarBit *bits = PG_GETARG_VARBIT_P(0);
	Facehash big_endian;

	if (VARBITLEN(bits) != HASH_BITS)
		ereport(ERROR, (errcode(ERRCODE_STRING_DATA_LENGTH_MISMATCH),
		                errmsg("a facehash has %d bits, not %d", HASH_BITS, VARBITLEN(bits))));
	memcpy(&big_endian, VARBITS(bits), sizeof big_endian);
	PG_RETURN_FACEHASH(pg_ntoh64(big_endian));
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
