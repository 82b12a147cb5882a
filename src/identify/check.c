/*
 * face_check: what is wrong with a column of embeddings. It reads the column as an output, because
 * reading it as a value stops at the first bad one, and those are what it is to count.
 */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "common/distance.h"
#include "identify/gallery.h"
#include "identify/norms.h"
#include "join/result.h"
#include "join/scan.h"
#include "privacy.h"

#define ARG_METRIC 1

/* Two hashes of a value: 128 bits, so that unequal values do not meet by chance. */
typedef struct Digest
{
	uint64 first;
	uint64 second;
} Digest;

static inline int
compare_digests(const Digest *a, const Digest *b)
{
	return a->first != b->first ? (a->first > b->first) - (a->first < b->first)
	                            : (a->second > b->second) - (a->second < b->second);
}

#define ST_SORT sort_digests
#define ST_ELEMENT_TYPE Digest
#define ST_COMPARE(a, b) compare_digests(a, b)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* What a scan says of one row. */
typedef struct ValueSummary
{
	bool is_null;
	int dims; /* 0 if it is not a list of finite numbers */
	double norm;
	Digest digest;
} ValueSummary;

typedef struct Survey
{
	uint64 nulls;
	uint64 invalid;
	uint64 zeros;
	uint64 by_dims[FACEVEC_MAX_DIMS + 1];

	/* Of the other rows. */
	size_t count;
	Digest *digests;
	double *norms;
} Survey;

/* Reads the value into `values`, and returns its dimensions, or 0. */
static int
read_any_length(const Storage *storage, Datum datum, float *values)
{
	if (storage->element == ELEMENT_HASH)
		return storage_try_read(storage, HASH_SHAPE, datum, values) != NULL;

	datum = PointerGetDatum(PG_DETOAST_DATUM(datum));

	ArrayType *array = OidIsValid(storage->builtin_type) ? DatumGetArrayTypeP(datum) : NULL;
	int dims = array ? ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array))
	                 : storage_shape(storage, datum).dims;
	const float *read = dims >= 1 && dims <= FACEVEC_MAX_DIMS
	                        ? storage_try_read(storage, FLOAT_SHAPE(dims), datum, values)
	                        : NULL;

	/* Adding zero turns -0 into 0, so that equal vectors have equal bytes. */
	for (int i = 0; read && i < dims; i++)
		values[i] = read[i] + 0.0F;
	return read ? dims : 0;
}

static ValueSummary
summarize(const Storage *storage, NullableDatum column, float *values)
{
	int dims = column.isnull ? 0 : read_any_length(storage, column.value, values);
	int length = (int) value_bytes((Shape){storage->element, dims});
	const unsigned char *bytes = (const unsigned char *) values;

	if (dims == 0)
		return (ValueSummary){column.isnull};
	return (ValueSummary){
		.dims = dims,
		.norm = storage->element == ELEMENT_HASH ? 1 : sqrt(face_dot(values, values, dims)),
		.digest = {hash_bytes_extended(bytes, length, 1), hash_bytes_extended(bytes, length, 2)},
	};
}

static void
summarize_rows(Task *task, StringInfo result)
{
	float *values = palloc(value_bytes(FLOAT_SHAPE(FACEVEC_MAX_DIMS)));
	MemoryContext per_row = create_row_context();

	for (const Row *row; (row = crew_scan_next(task, result)); MemoryContextReset(per_row))
	{
		MemoryContext caller = MemoryContextSwitchTo(per_row);
		ValueSummary summary = summarize(task->store->spec->storage, row->outputs[0], values);

		append_record(result, summary);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(per_row);
	pfree(values);
}

CREW_JOB(check_job, summarize_rows);

static Survey *
survey_column(ScanSpec *spec)
{
	Survey *survey = palloc0(sizeof *survey);
	Crew *crew = crew_scan(&check_job, store_create(spec), METRIC_NONE, false);

	for (const ValueSummary *value; (value = crew_next_record(crew, sizeof *value));)
	{
		survey->nulls += value->is_null;
		survey->invalid += !value->is_null && value->dims == 0;
		if (value->dims == 0)
			continue;
		survey->by_dims[value->dims]++;
		survey->zeros += value->norm == 0;
		if (value->norm == 0)
			continue;
		survey->digests = grow_array(survey->digests, survey->count, sizeof(Digest));
		survey->norms = grow_array(survey->norms, survey->count, sizeof(double));
		survey->digests[survey->count] = value->digest;
		survey->norms[survey->count++] = value->norm;
	}
	crew_end(crew);
	return survey;
}

static void
report(FunctionCallInfo fcinfo, const char *finding, uint64 rows, const char *hint)
{
	if (rows > 0)
		RETURN_ROW(fcinfo, {CStringGetTextDatum(finding)}, {UInt64GetDatum(rows)},
		           {CStringGetTextDatum(hint)});
}

static void
report_dimensions(FunctionCallInfo fcinfo, const Survey *survey)
{
	uint64 rows = 0;
	int usual = 0;

	for (int dims = 0; dims <= FACEVEC_MAX_DIMS; dims++)
	{
		rows += survey->by_dims[dims];
		if (survey->by_dims[dims] > survey->by_dims[usual])
			usual = dims;
	}
	report(fcinfo, "mixed dimensions", rows - survey->by_dims[usual],
	       psprintf("Most rows have %d dimensions. A search fails on the others: embed them again, "
	                "and declare the column as facevec(%d).",
	                usual, usual));
}

static uint64
count_repeats(Survey *survey)
{
	uint64 repeats = 0;

	sort_digests(survey->digests, survey->count);
	for (size_t i = 1; i < survey->count; i++)
		repeats += compare_digests(&survey->digests[i], &survey->digests[i - 1]) == 0;
	return repeats;
}

static void
report_norms(FunctionCallInfo fcinfo, Survey *survey, Metric metric)
{
	NormGroups groups = split_norms(survey->norms, survey->count);

	report(fcinfo, "mixed norms", groups.minority,
	       psprintf("These rows have a norm near %.3g and the others near %.3g, which suggests two "
	                "models, or that only some rows were normalized. Distances between two models' "
	                "vectors mean nothing: find the rows by face_norm(), and embed them again.",
	                groups.minority_norm, groups.majority_norm));
	if (metric == METRIC_IP || metric == METRIC_SCORE)
		report(fcinfo, "not unit length", groups.not_unit,
		       psprintf("Under metric %s a long vector is near to everything. Store "
		                "face_normalize() of each, or use cosine.",
		                metric_name(metric)));
}

SQL_FUNCTION(face_check)
{
	Gallery gallery = gallery_open(fcinfo, ARG_METRIC, false);
	ScanSpec *spec = &gallery.target->spec;

	spec->skips_values = true;
	(void) spec_add_output(spec, spec->attnum);
	gallery_prepare(&gallery, NULL);

	Survey *survey = survey_column(spec);

	InitMaterializedSRF(fcinfo, 0);
	report(fcinfo, "null values", survey->nulls, "No search returns these rows.");
	report(fcinfo, "invalid values", survey->invalid,
	       "A search fails on an array that is empty or nested, or holds NULL, NaN or infinity.");
	report_dimensions(fcinfo, survey);
	report(fcinfo, "zero vectors", survey->zeros,
	       "These usually come from a photo in which no face was found. Under cosine they match "
	       "nothing; under l2 they all match one another.");
	report(fcinfo, "exact duplicates", count_repeats(survey),
	       "These rows repeat another's value, which flatters an evaluation. face_pairs() lists "
	       "them, with max_distance 0 under l2 or hamming.");
	report_norms(fcinfo, survey, gallery.metric);
	target_close(gallery.target);
	return (Datum) 0;
}
