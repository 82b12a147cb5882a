/* The SQL functions of one photo: its hashes, its grey image, and whether it can be read. */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/formatting.h"

#include "image/hash_batch.h"
#include "privacy.h"
#include "type/facehash.h"

static Datum
hash_photo(FunctionCallInfo fcinfo, HashKind kind)
{
	MemoryContext caller = photo_begin();
	Facehash hash = image_hash(photo_decode(PG_GETARG_DATUM(0)), kind);

	photo_end(caller);
	PG_RETURN_FACEHASH(hash);
}

static Datum
hash_photos(FunctionCallInfo fcinfo, HashKind kind)
{
	PhotoArray array = photo_array_open(PG_GETARG_DATUM(0));
	Datum *hashes = palloc0(array.length * sizeof *hashes);

	hash_batch(array.photos, kind, hashes);
	return photo_array_result(fcinfo, &array, hashes);
}

#define HASH_FUNCTIONS(one, many, kind)                                                            \
	SQL_FUNCTION(one)                                                                              \
	{                                                                                              \
		return hash_photo(fcinfo, kind);                                                           \
	}                                                                                              \
	SQL_FUNCTION(many)                                                                             \
	{                                                                                              \
		return hash_photos(fcinfo, kind);                                                          \
	}

HASH_FUNCTIONS(face_ahash, face_ahashes, average_hash)
HASH_FUNCTIONS(face_dhash, face_dhashes, difference_hash)
HASH_FUNCTIONS(face_phash, face_phashes, dct_hash)

/* (photo [, width, height]) */
SQL_FUNCTION(face_image)
{
	bool resize = PG_NARGS() > 1;

	if (resize)
		check_requested_size(PG_GETARG_INT32(1), PG_GETARG_INT32(2), MAX_IMAGE_PIXELS);

	MemoryContext caller = photo_begin();
	Image image = photo_decode(PG_GETARG_DATUM(0));
	int width = resize ? PG_GETARG_INT32(1) : upright_width(image);
	int height = resize ? PG_GETARG_INT32(2) : upright_height(image);
	bytea *png = photo_to_png(image_resize(image, width, height), caller);

	photo_end(caller);
	PG_RETURN_BYTEA_P(png);
}

/* Decodes the whole image, so that a file without an error here has none in any other function. */
SQL_FUNCTION(face_image_info)
{
	MemoryContext caller = photo_begin();
	Bytes file = photo_bytes(PG_GETARG_DATUM(0));
	const char *format = image_format(file);
	Image image = {0};
	const char *error = photo_try_decode(file, &image);
	Datum values[] = {format ? CStringGetTextDatum(asc_tolower(format, strlen(format))) : 0,
	                  Int32GetDatum(upright_width(image)), Int32GetDatum(upright_height(image)),
	                  error ? CStringGetTextDatum(error) : 0};
	bool nulls[] = {!format, error, error, !error};
	MemoryContext work = MemoryContextSwitchTo(caller);
	TupleDesc columns;

	get_call_result_type(fcinfo, NULL, &columns);

	HeapTuple row = heap_form_tuple(BlessTupleDesc(columns), values, nulls);

	MemoryContextSwitchTo(work);
	photo_end(caller);
	return HeapTupleGetDatum(row);
}
