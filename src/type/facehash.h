/* The facehash value: 64 bits passed by value, the image's top-left bit the most significant. */
#ifndef FACEVEC_TYPE_FACEHASH_H
#define FACEVEC_TYPE_FACEHASH_H

#include "fmgr.h"
#include "port/pg_bitutils.h"

typedef uint64 Facehash;

#define DatumGetFacehash(datum) DatumGetUInt64(datum)
#define FacehashGetDatum(hash) UInt64GetDatum(hash)
#define PG_GETARG_FACEHASH(n) DatumGetFacehash(PG_GETARG_DATUM(n))
#define PG_RETURN_FACEHASH(hash) return FacehashGetDatum(hash)

/* These raise the errors of text input and of the casts. */
extern Facehash facehash_from_text(const char *text);
extern Facehash facehash_from_numeric(Datum number);
extern Facehash facehash_from_bytes(Datum bytes);
extern Facehash facehash_from_bits(Datum bits);

static inline int
hamming_distance(Facehash a, Facehash b)
{
	return pg_popcount64(a ^ b);
}

#endif
