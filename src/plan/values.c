#include "postgres.h"

#include "catalog.h"
#include "compat.h"
#include "plan/values.h"

/* The conversion holds no lock or pin, so its refusal can be caught without a subtransaction. */
static Facevec *
convert_if_valid(const Storage *storage, Datum datum)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum plain = PointerGetDatum(PG_DETOAST_DATUM(datum));
	Facevec *volatile vector = NULL;

	PG_TRY();
	{
		vector = storage->convert(plain);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION &&
		    geterrcode() != ERRCODE_PROGRAM_LIMIT_EXCEEDED)
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();
	return vector;
}

const void *
read_if_valid(const Storage *storage, Shape shape, Datum datum)
{
	const void *value = storage_try_read(storage, shape, datum, palloc(value_bytes(shape)));
	const Facevec *vector = value ? NULL : convert_if_valid(storage, datum);

	return vector && vector->dims == shape.dims ? vector->values : value;
}

void *
read_probe_datum(Datum datum, Oid type, Shape *shape)
{
	int32 typmod = -1;
	const Storage *storage = storage_of(type, &typmod);

	/* The type face_probe, which no column has, is laid out as a facevec. */
	if (!storage)
		storage = storage_of(extension_type("facevec"), &typmod);
	*shape = HASH_SHAPE;
	if (storage->element == ELEMENT_HASH)
		return (void *) read_if_valid(storage, *shape, datum);

	Facevec *vector = convert_if_valid(storage, datum);

	if (vector)
		*shape = FLOAT_SHAPE(vector->dims);
	return vector ? vector->values : NULL;
}
