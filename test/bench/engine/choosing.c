#include "choosing.h"

#include <math.h>

#include "common/service/memory.h"

#define WANT 10
#define LIST_LENGTH 5000
#define MOST_CASES 32

/* Probes lean this far along the first dimension, so rows that are high in it are the near ones. */
#define LEAN 1.0f

/* Each is spread evenly from 0 up to TAG_RANGE. */
#define TAG_RANGE 1000000
typedef enum Column
{
	COLUMN_RANDOM,
	COLUMN_POSITION, /* in the table */
	COLUMN_NEARNESS, /* rises with the first dimension */
	COLUMNS,
} Column;

typedef struct Cases
{
	size_t count;
	char names[MOST_CASES][48];
	ConditionStep steps[MOST_CASES][3];
	SearchMessage messages[MOST_CASES];
} Cases;

static void *
all_rows(const Table *table, Kind kind)
{
	void *values = allocate_zeroed(table->rows, value_bytes(table->key.shape));

	fill_in_parallel(values, kind, table->key.shape, 0, table->rows);
	return values;
}

static SearchedCache
load_with_tags(Channel *channel, const Table *table, Kind kind)
{
	SearchedCache cache = {table->key, 1, {1, 2, 3}};
	Shape shape = table->key.shape;
	float *values = all_rows(table, kind);
	int64_t(*tags)[COLUMNS] = allocate_zeroed(table->rows, sizeof *tags);
	uint8_t *nulls = allocate_zeroed(table->rows, 1);
	uint64_t state = 0;

	for (size_t row = 0; row < table->rows; row++)
	{
		double first = shape.element == ELEMENT_FLOAT ? values[row * shape.dims] : 0;

		tags[row][COLUMN_RANDOM] = (int64_t) (next_random(&state) % TAG_RANGE);
		tags[row][COLUMN_POSITION] = (int64_t) (row * TAG_RANGE / table->rows);
		tags[row][COLUMN_NEARNESS] =
			(int64_t) (TAG_RANGE * erfc(-first * sqrt(shape.dims / 2.0)) / 2);
	}
	cache.key.table++;
	CHECK(rig_load_tagged(channel, cache.key, 1, values, table->rows,
	                      (RigTags){{1, 2, 3}, tags[0], nulls, 0}) == STATUS_SUCCESS);
	free(values);
	free(tags);
	free(nulls);
	return cache;
}

/* Returns the new case's steps. */
static ConditionStep *
add_case(Cases *cases, SearchMessage plain, const char *name, uint32_t step_count)
{
	size_t at = cases->count++;

	snprintf(cases->names[at], sizeof cases->names[at], "%s", name);
	cases->messages[at] = plain;
	cases->messages[at].head.step_count = step_count;
	cases->messages[at].steps = cases->steps[at];
	return cases->steps[at];
}

void
time_conditions(Channel *channel, const Table *table, Kind kind, uint32_t probes)
{
	static const char *const names[] = {"scattered", "in one piece", "far from the probe"};
	static const double shares[] = {1, 0.9, 0.5, 0.3, 0.1, 0.01, 0.001, 0.00001};
	static int64_t members[LIST_LENGTH];
	SearchedCache cache = load_with_tags(channel, table, kind);
	SearchMessage plain = plain_search(&cache, 1, probes, WANT);
	Cases cases = {0};
	Timing timings[MOST_CASES];

	plain.members = members;
	add_case(&cases, plain, "no condition", 0);
	for (Column column = 0; column < COLUMNS; column++)
		for (size_t s = column > 0; s < sizeof shares / sizeof *shares; s++)
			*add_case(&cases, plain, names[column], 1) =
				(ConditionStep){STEP_RANGE, column, 0, (int64_t) (shares[s] * TAG_RANGE) - 1};

	ConditionStep *steps = add_case(&cases, plain, "two columns", 3);

	steps[0] = (ConditionStep){STEP_RANGE, COLUMN_RANDOM, 1000, TAG_RANGE};
	steps[1] = (ConditionStep){STEP_RANGE, COLUMN_POSITION, 1000, TAG_RANGE};
	steps[2] = (ConditionStep){.kind = STEP_AND};
	for (size_t i = 0; i < LIST_LENGTH; i++)
		members[i] = (int64_t) (i * TAG_RANGE / LIST_LENGTH);
	plain.head.member_count = LIST_LENGTH;
	*add_case(&cases, plain, "in a list of 5,000", 1) =
		(ConditionStep){STEP_IN, COLUMN_RANDOM, 0, LIST_LENGTH};
	*add_case(&cases, plain, "not in that list", 1) =
		(ConditionStep){STEP_NOT_IN, COLUMN_RANDOM, 0, LIST_LENGTH};

	time_searches(channel, kind, LEAN, cases.messages, cases.count, timings);
	for (size_t c = 0; c < cases.count; c++)
		printf("  %4u probes, %-18s %8.4f %% of rows: %8.3f ms, %.2fx, %.1f candidates\n", probes,
		       cases.names[c], 100.0 * (double) timings[c].rows_scanned / (double) table->rows,
		       timings[c].median, timings[c].median / timings[0].median, timings[c].candidates);
}

void
time_partitions(Channel *channel, const Table *table, Kind kind, uint32_t partitions)
{
	SearchedCache whole = {table->key, 1, {0}}, *caches = allocate_zeroed(partitions, sizeof whole);
	char *values = all_rows(table, kind);

	for (uint32_t p = 0; p < partitions; p++)
	{
		size_t begin = table->rows * p / partitions, end = table->rows * (p + 1) / partitions;

		caches[p] = whole;
		caches[p].key.table += 2 + p;
		CHECK(rig_load_tagged(channel, caches[p].key, 1,
		                      values + begin * value_bytes(table->key.shape), end - begin,
		                      (RigTags){.family = 1}) == STATUS_SUCCESS);
	}
	for (uint32_t probes = 1; probes <= 256; probes *= 256)
	{
		SearchMessage messages[] = {plain_search(&whole, 1, probes, WANT),
		                            plain_search(caches, partitions, probes, WANT)};
		Timing timings[2];

		time_searches(channel, kind, 0, messages, 2, timings);
		printf(
			"  %4u probes, %u partitions: %8.3f ms against %.3f for one table, %.1f candidates\n",
			probes, partitions, timings[1].median, timings[0].median, timings[1].candidates);
	}
	free(caches);
	free(values);
}
