#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "catalog.h"
#include "compat.h"
#include "target/probes.h"
#include "type/facevec.h"

typedef enum Spelling
{
	AS_VECTOR,
	AS_NUMBERS,
	AS_HASH,
	AS_TEXT,
	AS_OTHER,
} Spelling;

typedef struct Reader
{
	ScanSpec *spec;
	Metric metric;
	Probes probes;
	int number; /* of the probe being read */
	int capacity;
} Reader;

static bool
is_number(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID || type == NUMERICOID || type == INT2OID ||
	       type == INT4OID || type == INT8OID;
}

static Spelling
spelling_of(Oid type)
{
	int32 typmod = -1;
	const Storage *storage = storage_of(type, &typmod);

	if (storage && storage->element == ELEMENT_FLOAT && !OidIsValid(storage->builtin_type))
		return AS_VECTOR;
	type = getBaseType(type);
	if ((storage && storage->element == ELEMENT_HASH) || type == INT8OID)
		return AS_HASH;
	if (type == TEXTOID || type == VARCHAROID || type == JSONOID || type == JSONBOID)
		return AS_TEXT;
	return is_number(get_element_type(type)) ? AS_NUMBERS : AS_OTHER;
}

static char *
as_text(Datum datum, Oid type)
{
	Oid output;
	bool varlena;

	getTypeOutputInfo(type, &output, &varlena);
	return OidOutputFunctionCall(output, datum);
}

static void
add_value(Reader *reader, const void *value, Shape shape)
{
	Probes *probes = &reader->probes;
	size_t width = value_bytes(shape);

	if (probes->count == 0)
	{
		spec_set_dims(reader->spec, shape.dims);
		probes->values = MemoryContextAllocHuge(CurrentMemoryContext, reader->capacity * width);
		probes->numbers =
			MemoryContextAllocHuge(CurrentMemoryContext, reader->capacity * sizeof(int));
	}
	check_same_dims(reader->spec->shape.dims, shape.dims);
	if (!value_has_distance(reader->metric, value, shape))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("a zero probe has no cosine distance"),
		        errhint("A model that finds no face may return zeros: check its result."));
	memcpy(probes->values + probes->count * width, value, width);
	probes->numbers[probes->count++] = reader->number;
}

static void
add_vector(Reader *reader, Facevec *vector, bool is_copy)
{
	add_value(reader, vector->values, FLOAT_SHAPE(vector->dims));
	if (is_copy)
		pfree(vector);
}

static void
add_text(Reader *reader, char *text)
{
	Oid input, parameter;

	if (reader->spec->shape.element != ELEMENT_HASH)
	{
		add_vector(reader, facevec_from_text(text), true);
		return;
	}
	getTypeInputInfo(extension_type("facehash"), &input, &parameter);

	uint64 hash = DatumGetUInt64(OidInputFunctionCall(input, text, parameter, -1));

	add_value(reader, &hash, HASH_SHAPE);
}

static void
check_spelling(const ScanSpec *spec, Spelling spelling, Oid type)
{
	bool hash = spec->shape.element == ELEMENT_HASH;

	if (spelling == AS_OTHER || (spelling != AS_TEXT && (spelling == AS_HASH) != hash))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		        errmsg("a probe of type %s cannot search column \"%s\"", format_type_be(type),
		               spec_column_name(spec)),
		        hash ? errhint("Pass a facehash, or its 16 hex digits.")
		             : errhint("Pass a facevec, a vector, an array of numbers, or their text."));
}

static void
add_datum(Reader *reader, Spelling spelling, Datum datum, Oid type)
{
	if (spelling == AS_TEXT)
		add_text(reader, as_text(datum, type));
	else if (spelling == AS_NUMBERS)
		add_vector(reader, facevec_from_array(datum), true);
	else if (spelling == AS_VECTOR)
		add_vector(reader, DatumGetFacevec(datum), false);
	else
		add_value(reader, &(uint64){DatumGetUInt64(datum)}, HASH_SHAPE);
}

static void
refuse_batch(void)
{
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("probes are not a list of vectors"),
	        errhint("Pass a facevec[], a two-dimensional array of numbers, or text such as "
	                "'[[1,2],[3,4]]'."));
}

static char *
trim_spaces(char *text)
{
	char *end = text + strlen(text);

	while (end > text && scanner_isspace(end[-1]))
		*--end = '\0';
	while (scanner_isspace(*text))
		text++;
	return text;
}

/*
 * Cuts an array literal or a JSON array into its items. The server's own readers would put the
 * text, and so the faces, in their errors.
 */
static List *
split_list(char *text)
{
	List *items = NIL;
	bool quoted = false;
	int depth = 0;

	text = trim_spaces(text);

	size_t length = strlen(text);

	if (length < 2 || !strchr("[{", text[0]) || !strchr("]}", text[length - 1]))
		refuse_batch();
	text[length - 1] = '\0';
	text = trim_spaces(text + 1);
	for (char *c = text; *c; c++)
	{
		CHECK_FOR_INTERRUPTS();
		quoted ^= *c == '"';
		depth += (*c == '[' || *c == '{' || *c == '(') - (*c == ']' || *c == '}' || *c == ')');
		if (*c == ',' && depth == 0 && !quoted)
		{
			*c = '\0';
			items = lappend(items, text);
			text = c + 1;
		}
	}
	return *text ? lappend(items, text) : items;
}

static void
add_listed(Reader *reader, char *text)
{
	List *items = split_list(text);
	ListCell *cell;

	reader->capacity = list_length(items);
	foreach(cell, items)
	{
		char *item = trim_spaces(lfirst(cell));
		size_t length = strlen(item);

		CHECK_FOR_INTERRUPTS();
		reader->number++;
		if (pg_strcasecmp(item, "null") == 0)
			continue;
		if (length >= 2 && item[0] == '"' && item[length - 1] == '"')
		{
			item[length - 1] = '\0';
			item++;
		}
		else if (reader->spec->shape.element != ELEMENT_HASH && !strpbrk(item, "[{( "))
			refuse_batch(); /* one vector, not a list of them */
		add_text(reader, item);
	}
}

static void
add_elements(Reader *reader, ArrayType *array)
{
	Oid type = ARR_ELEMTYPE(array);
	bool rows = is_number(type) && reader->spec->shape.element != ELEMENT_HASH;
	Spelling spelling = rows ? AS_NUMBERS : spelling_of(type);
	Datum datum;
	bool null;

	check_spelling(reader->spec, spelling, type);
	if (ARR_NDIM(array) == 0)
		return;
	if (ARR_NDIM(array) != (rows ? 2 : 1))
		refuse_batch();

	ArrayIterator iterator = array_create_iterator(array, rows, NULL);

	reader->capacity = ARR_DIMS(array)[0];
	while (array_iterate(iterator, &datum, &null))
	{
		CHECK_FOR_INTERRUPTS();
		reader->number++;
		if (!null)
			add_datum(reader, spelling, datum, type);
		if (rows)
			pfree(DatumGetPointer(datum));
	}
}

static void
name_probe(void *argument)
{
	const Reader *reader = argument;

	if (reader->number > 0)
		errcontext("probe %d", reader->number);
}

Probes
read_probes(ScanSpec *spec, Metric metric, Datum datum, Oid type, bool many)
{
	Reader reader = {spec, metric, .capacity = 1};
	ErrorContextCallback context = {error_context_stack, name_probe, &reader};
	Spelling spelling = spelling_of(type);

	if (!many)
	{
		reader.number = 1;
		check_spelling(spec, spelling, type);
		add_datum(&reader, spelling, datum, type);
		return reader.probes;
	}

	error_context_stack = &context;
	if (spelling == AS_TEXT)
		add_listed(&reader, as_text(datum, type));
	else if (OidIsValid(get_base_element_type(type)))
		add_elements(&reader, DatumGetArrayTypeP(datum));
	else
		refuse_batch();
	error_context_stack = context.previous;
	return reader.probes;
}
