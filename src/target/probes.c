#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/text/batch.h"
#include "target/probes.h"
#include "type/convert.h"

typedef struct ProbeReader
{
	ScanSpec *spec;
	Metric metric;
	Probes probes;
	int number; /* of the probe being read */
	int capacity;

	/* Of an array, to size the first allocation by. */
	size_t given_count;
	size_t given_bytes;
} ProbeReader;

static void
add_value(ProbeReader *reader, const void *value, Shape shape)
{
	Probes *probes = &reader->probes;
	size_t width = value_bytes(shape);

	if (probes->count == 0)
		spec_set_dims(reader->spec, shape.dims);
	check_same_dims(reader->spec->shape.dims, shape.dims);
	if (!value_has_distance(reader->metric, value, shape))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("a zero probe has no cosine distance"),
		        errhint("A model that finds no face may return zeros: check its result."));
	/* Grown as probes arrive, since a long list may be mostly NULLs or soon prove invalid. */
	if (probes->count == 0)
	{
		reader->capacity = (int) Max(Min(reader->given_bytes / width, reader->given_count), 1);
		probes->values = palloc(reader->capacity * width);
		probes->numbers = palloc(reader->capacity * sizeof(int));
	}
	else if (probes->count == reader->capacity)
	{
		reader->capacity *= 2;
		probes->values = repalloc_huge(probes->values, reader->capacity * width);
		probes->numbers = repalloc_huge(probes->numbers, reader->capacity * sizeof(int));
	}
	memcpy(probes->values + probes->count * width, value, width);
	probes->numbers[probes->count++] = reader->number;
}

static bool
reads_hashes(const ProbeReader *reader)
{
	return reader->spec->shape.element == ELEMENT_HASH;
}

static void
add_vector(ProbeReader *reader, Facevec *copy)
{
	add_value(reader, copy->values, FLOAT_SHAPE(copy->dims));
	pfree(copy);
}

static void
add_datum(ProbeReader *reader, Datum datum, Oid type)
{
	if (reads_hashes(reader))
		add_value(reader, &(Facehash){convert_to_facehash(datum, type)}, HASH_SHAPE);
	else
		add_vector(reader, convert_to_facevec(datum, type));
}

static void
check_type(const ScanSpec *spec, Oid type)
{
	if (!converts_to(spec->shape.element, type))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		        errmsg("a probe of type %s cannot search column \"%s\"", format_type_be(type),
		               spec_column_name(spec)),
		        errhint("%s", probe_types_hint(spec->shape.element)));
}

static void
refuse_batch(void)
{
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("probes are not a list of vectors"),
	        errhint("Pass a facevec[], a two-dimensional array of numbers, or text such as "
	                "'[[1,2],[3,4]]'."));
}

static void
check_for_interrupts(void)
{
	CHECK_FOR_INTERRUPTS();
}

static void
add_listed(ProbeReader *reader, const char *text)
{
	batch_poll = check_for_interrupts;

	Batch batch = batch_open(text, reads_hashes(reader));
	BatchStatus status;

	while ((status = batch_next(&batch)) != BATCH_END)
	{
		CHECK_FOR_INTERRUPTS();
		reader->number++;
		if (status == BATCH_NOT_A_LIST)
			refuse_batch();
		if (status == BATCH_BLANK_LINE)
			ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			        errmsg("blank line among the probes"),
			        errhint("Remove it, or write null to keep the place of a missing probe."));
		if (status == BATCH_NULL)
			continue;

		char *probe = pnstrdup(batch.probe, batch.length);

		if (reads_hashes(reader))
			add_value(reader, &(Facehash){facehash_from_text(probe)}, HASH_SHAPE);
		else
			add_vector(reader, facevec_from_text(probe));
		pfree(probe);
	}
}

static void
add_elements(ProbeReader *reader, ArrayType *array)
{
	bool by_rows = is_number_type(ARR_ELEMTYPE(array)) && !reads_hashes(reader);
	Oid type = by_rows ? get_array_type(ARR_ELEMTYPE(array)) : ARR_ELEMTYPE(array);
	Datum datum;
	bool null;

	check_type(reader->spec, type);
	if (ARR_NDIM(array) == 0)
		return;
	if (ARR_NDIM(array) != (by_rows ? 2 : 1))
		refuse_batch();

	reader->given_count = ARR_DIMS(array)[0];
	reader->given_bytes = ARR_SIZE(array);

	ArrayIterator iterator = array_create_iterator(array, by_rows, NULL);

	while (array_iterate(iterator, &datum, &null))
	{
		CHECK_FOR_INTERRUPTS();
		reader->number++;
		if (!null)
			add_datum(reader, datum, type);
		if (by_rows)
			pfree(DatumGetPointer(datum));
	}
}

static void
name_probe(void *argument)
{
	const ProbeReader *reader = argument;

	if (reader->number > 0)
		errcontext("probe %d", reader->number);
}

Probes
read_probes(ScanSpec *spec, Metric metric, Datum datum, Oid type, bool many)
{
	ProbeReader reader = {spec, metric};
	ErrorContextCallback context = {error_context_stack, name_probe, &reader};

	if (!many)
	{
		reader.number = 1;
		check_type(spec, type);
		add_datum(&reader, datum, type);
		return reader.probes;
	}

	error_context_stack = &context;
	if (is_text_type(type))
		add_listed(&reader, datum_to_text(datum, type));
	else if (OidIsValid(get_base_element_type(type)))
		add_elements(&reader, DatumGetArrayTypeP(datum));
	else
		refuse_batch();
	error_context_stack = context.previous;
	return reader.probes;
}
