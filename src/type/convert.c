#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "privacy.h"
#include "type/convert.h"
#include "type/storage.h"

bool
is_number_type(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID || type == NUMERICOID || type == INT2OID ||
	       type == INT4OID || type == INT8OID;
}

bool
is_text_type(Oid type)
{
	type = getBaseType(type);
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == JSONOID ||
	       type == JSONBOID;
}

static const Storage *
storage_of_type(Oid type)
{
	int32 typmod = -1;

	return storage_of(type, &typmod);
}

bool
converts_to(Element element, Oid type)
{
	const Storage *storage = storage_of_type(type);

	if (storage)
		return storage->element == element;
	if (is_text_type(type))
		return true;
	type = getBaseType(type);
	/* A float has too few bits for a hash. psycopg 2 sends a tuple as a record. */
	if (element == ELEMENT_HASH)
		return type == BYTEAOID || type == BITOID || type == VARBITOID ||
		       (is_number_type(type) && type != FLOAT4OID && type != FLOAT8OID);
	return type == RECORDOID || is_number_type(get_element_type(type));
}

const char *
probe_types_hint(Element element)
{
	return element == ELEMENT_HASH
	           ? "Pass a facehash, or its 16 hex digits."
	           : "Pass a facevec, a vector, an array of numbers, or their text.";
}

char *
datum_to_text(Datum datum, Oid type)
{
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, datum);
}

Facevec *
convert_to_facevec(Datum datum, Oid type)
{
	const Storage *storage = storage_of_type(type);

	Assert(converts_to(ELEMENT_FLOAT, type));
	if (storage)
		return storage->convert(datum);
	type = getBaseType(type);
	if (type_is_array(type))
		return facevec_from_array(datum);
	if (type == JSONBOID)
		return facevec_from_json(datum);

	char *text = datum_to_text(datum, type);
	Facevec *vector = facevec_from_text(text);

	pfree(text);
	return vector;
}

Facehash
convert_to_facehash(Datum datum, Oid type)
{
	Assert(converts_to(ELEMENT_HASH, type));
	if (is_text_type(type))
		return facehash_from_text(datum_to_text(datum, type));
	switch (getBaseType(type))
	{
		case INT2OID:
			return (Facehash) DatumGetInt16(datum);
		case INT4OID:
			return (Facehash) DatumGetInt32(datum);
		case NUMERICOID:
			return facehash_from_numeric(datum);
		case BYTEAOID:
			return facehash_from_bytes(datum);
		case BITOID:
		case VARBITOID:
			return facehash_from_bits(datum);
		default:
			return DatumGetFacehash(datum); /* facehash or bigint */
	}
}

void
check_converts(Element element, Oid type)
{
	if (!converts_to(element, type))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		        errmsg("a value of type %s cannot be read as a %s", format_type_be(type),
		               element == ELEMENT_HASH ? "facehash" : "facevec"),
		        errhint("%s", probe_types_hint(element)));
}

static Oid
argument_type(FunctionCallInfo fcinfo, int argument, Element element)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, argument);

	if (!OidIsValid(type))
		elog(ERROR, "could not determine the type of a probe");
	check_converts(element, type);
	return type;
}

Facevec *
argument_as_facevec(FunctionCallInfo fcinfo, int argument)
{
	return convert_to_facevec(PG_GETARG_DATUM(argument),
	                          argument_type(fcinfo, argument, ELEMENT_FLOAT));
}

Facehash
argument_as_facehash(FunctionCallInfo fcinfo, int argument)
{
	return convert_to_facehash(PG_GETARG_DATUM(argument),
	                           argument_type(fcinfo, argument, ELEMENT_HASH));
}

SQL_FUNCTION(facevec_cast_any)
{
	PG_RETURN_POINTER(argument_as_facevec(fcinfo, 0));
}

SQL_FUNCTION(facehash_cast_any)
{
	PG_RETURN_FACEHASH(argument_as_facehash(fcinfo, 0));
}

SQL_FUNCTION(facehash_any_distance)
{
	PG_RETURN_FLOAT8(
		hamming_distance(argument_as_facehash(fcinfo, 0), argument_as_facehash(fcinfo, 1)));
}
