/*
 * face_check: what is wrong with a column of embeddings. It runs a query of its own, because a
 * search's scan stops at the first bad value, and those are what it is to count.
 */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "identify/norms.h"
#include "identify/result.h"
#include "target/arguments.h"
#include "common/distance.h"
#include "target/target.h"

enum
{
	ARG_GALLERY,
	ARG_METRIC,
	ARG_COL,
};

#define ROWS_PER_FETCH 256

/* Two hashes of a value: 128 bits, so that unequal values do not meet by chance. */
typedef struct Digest
{
	uint64 first;
	uint64 second;
} Digest;

#define ST_SORT sort_digests
#define ST_ELEMENT_TYPE Digest
#define ST_COMPARE(a, b) memcmp(a, b, sizeof(Digest))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

#include "privacy.h"

typedef struct Survey
{
	const Storage *storage;
	uint64 nulls;
	uint64 invalid;
	uint64 zeros;
	uint64 by_dims[FACEVEC_MAX_DIMS + 1];
	float scratch[FACEVEC_MAX_DIMS];

	/* Of the other rows. */
	size_t count;
	size_t capacity;
	Digest *digests;
	double *norms;
} Survey;

/* NULL if it is not a list of finite numbers. */
static const void *
read_any_length(Survey *survey, Datum datum, int *dims)
{
	*dims = 1;
	if (survey->storage->element == ELEMENT_HASH)
		return storage_try_read(survey->storage, HASH_SHAPE, datum, survey->scratch);

	datum = PointerGetDatum(PG_DETOAST_DATUM(datum));
	if (OidIsValid(survey->storage->builtin_type))
	{
		ArrayType *array = DatumGetArrayTypeP(datum);

		*dims = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	}
	else
		*dims = storage_shape(survey->storage, datum).dims;
	if (*dims < 1 || *dims > FACEVEC_MAX_DIMS)
		return NULL;

	const float *values =
		storage_try_read(survey->storage, FLOAT_SHAPE(*dims), datum, survey->scratch);

	/* Adding zero turns -0 into 0, so that equal vectors have equal bytes. */
	for (int i = 0; values && i < *dims; i++)
		survey->scratch[i] = values[i] + 0.0F;
	return values ? survey->scratch : NULL;
}

static void
survey_value(Survey *survey, Datum datum)
{
	int dims;
	const void *value = read_any_length(survey, datum, &dims);

	if (!value)
	{
		survey->invalid++;
		return;
	}

	double norm = survey->storage->element == ELEMENT_HASH ? 1 : sqrt(face_dot(value, value, dims));
	int length = (int) value_bytes((Shape){survey->storage->element, dims});

	survey->by_dims[dims]++;
	if (norm == 0)
	{
		survey->zeros++;
		return;
	}
	if (survey->count == survey->capacity)
	{
		survey->capacity *= 2;
		survey->digests = repalloc_huge(survey->digests, survey->capacity * sizeof(Digest));
		survey->norms = repalloc_huge(survey->norms, survey->capacity * sizeof(double));
	}
	survey->digests[survey->count] =
		(Digest){hash_bytes_extended(value, length, 1), hash_bytes_extended(value, length, 2)};
	survey->norms[survey->count++] = norm;
}

static void
survey_column(Survey *survey, const Target *target)
{
	Relation relation = target->spec.relation;

	SPI_connect();

	MemoryContext per_row =
		AllocSetContextCreate(CurrentMemoryContext, "face_check row", ALLOCSET_DEFAULT_SIZES);
	char *query = psprintf(
		"SELECT %s FROM %s",
		quote_identifier(NameStr(spec_attribute(&target->spec, target->spec.attnum)->attname)),
		quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
	                               RelationGetRelationName(relation)));
	Portal portal =
		SPI_cursor_open_with_args(NULL, query, 0, NULL, NULL, NULL, true, CURSOR_OPT_NO_SCROLL);

	do
	{
		SPI_cursor_fetch(portal, true, ROWS_PER_FETCH);

		MemoryContext spi = MemoryContextSwitchTo(per_row);

		for (uint64 i = 0; i < SPI_processed; i++)
		{
			bool null;
			Datum datum = SPI_getbinval(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &null);

			survey->nulls += null;
			if (!null)
				survey_value(survey, datum);
			MemoryContextReset(per_row);
		}
		MemoryContextSwitchTo(spi);
		SPI_freetuptable(SPI_tuptable);
	} while (SPI_processed > 0);
	SPI_cursor_close(portal);
	SPI_finish();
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
		repeats += memcmp(&survey->digests[i], &survey->digests[i - 1], sizeof(Digest)) == 0;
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
	const char *name = text_argument(fcinfo, ARG_METRIC);
	Target *target = target_open(relation_argument(fcinfo, ARG_GALLERY),
	                             text_argument(fcinfo, ARG_COL), is_hash_metric(name));
	Metric metric = target_metric(target, name, false);
	Survey *survey = palloc0(sizeof *survey);

	survey->storage = target->spec.storage;
	survey->capacity = ROWS_PER_FETCH;
	survey->digests = palloc(survey->capacity * sizeof(Digest));
	survey->norms = palloc(survey->capacity * sizeof(double));
	survey_column(survey, target);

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
	report_norms(fcinfo, survey, metric);
	target_close(target);
	return (Datum) 0;
}
