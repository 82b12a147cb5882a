/* No search or join may miss a row, on any kernels, shape or numbers. Usage: [cpu|gpu [CASES]] */
#include <math.h>
#include <string.h>

#include "engine/contract.h"
#include "engine/samples.h"
#include "engine/variants.h"
#include "engine/cpu/kernels.h"
#include "common/service/memory.h"

#define A_HASH 0 /* in a list of dimensions */
#define FIRST_PROBE 1000000000
#define MOST_VALUES 600000
#define MOST_PRODUCTS 30000000

static uint64_t state;
static Placement placement;

static Table
load_table(Channel *channel, Kind kind, Shape shape, size_t rows)
{
	static uint32_t version;
	Table table = {
		{1, 1, 1, shape, placement, {++version}}, 1, make_rows(kind, shape, 0, rows), rows};

	table.key.table = shape.dims;
	CHECK(rig_load(channel, table.key, table.stamp, table.values, rows) == STATUS_SUCCESS);
	return table;
}

/* Strangers and rows of the table in turn. */
static void *
make_probes(const Table *table, Kind kind, uint32_t count)
{
	size_t size = value_bytes(table->key.shape);
	char *probes =
		make_rows(kind, table->key.shape, FIRST_PROBE + next_random(&state) % 999, count);

	for (size_t p = next_random(&state) % 2; p < count && table->rows > 0; p += 2)
		memcpy(probes + p * size, (char *) table->values + next_random(&state) % table->rows * size,
		       size);
	return probes;
}

/* Exactly some row's distance, so that the limit is tried at its edge. */
static double
some_distance(const Table *table, Metric metric, const void *probe, int tries)
{
	double nearest = INFINITY;
	for (int i = 0; i < tries && table->rows > 0; i++)
		nearest = fmin(nearest,
		               reference_distance(table, metric, probe, next_random(&state) % table->rows));
	return nearest;
}

static void
random_case(Channel *channel, uint64_t seed)
{
	static const uint32_t dimensions[] = {A_HASH, A_HASH, 1,   2,   3,    17,   32,   33,   96,
	                                      128,    129,    256, 257, 1000, 2048, 4096, 16000};
	static const size_t sizes[] = {0, 1, 5, 33, 300, 1000, 5000, 20000, 150000};
	static const uint32_t batches[] = {1, 1, 2, 8, 9, 16, 17, 33, 70, 300};
	static const uint64_t wants[] = {1, 2, 10, 10, 100, 4096, 1000000, WANT_ALL};

	state = seed;
	Kind kind = seed % KIND_COUNT;
	uint32_t dims = PICK(dimensions);
	size_t rows = PICK(sizes);
	Table table = load_table(channel, kind, dims == A_HASH ? HASH_SHAPE : FLOAT_SHAPE(dims),
	                         MIN(rows, MOST_VALUES / (dims + 1)));

	for (Metric turn = METRIC_COSINE; turn <= METRIC_SCORE; turn++)
	{
		Metric metric = dims == A_HASH ? METRIC_HAMMING : turn;
		uint32_t batch = PICK(batches);
		uint32_t count = MIN(batch, MOST_PRODUCTS / (table.rows * (dims + 100) + 1) + 1);
		uint64_t want = PICK(wants);
		void *probes = make_probes(&table, kind, count);
		double limit =
			next_random(&state) % 2 ? INFINITY : some_distance(&table, metric, probes, 20);

		snprintf(rig_case, sizeof rig_case,
		         "seed %lu: kind %d, %zu x %u, metric %d, %u probes, want %lu within %g, on %s",
		         seed, kind, table.rows, dims, metric, count, want, limit,
		         placement == PLACE_CPU ? cpu_kernels->name : "GPU");
		check_search(channel, &table, request_for(&table, metric, count, want, limit), probes);
		if (table.rows * table.rows * (dims + 100) < 5 * MOST_PRODUCTS)
			check_pairs(channel, &table, metric, some_distance(&table, metric, table.values, 30));
		free(probes);
	}
	free(table.values);
}

/* A bound of minus infinity would pass every check above. */
static void
bounds_are_tight(Channel *channel, Kind kind, uint32_t dims)
{
	static const uint32_t batches[] = {1, 5, 20, 130};
	Table table = load_table(channel, kind, FLOAT_SHAPE(dims), 17000);

	snprintf(rig_case, sizeof rig_case, "tightness: kind %d, %u dimensions", kind, dims);
	for (Metric metric = METRIC_COSINE; metric <= METRIC_SCORE; metric++)
	{
		uint32_t count = batches[(metric + kind) % 4];
		void *probes = make_probes(&table, kind, count);
		RigSearch request = request_for(&table, metric, count, 10, INFINITY);

		CHECK(check_search(channel, &table, request, probes) <= 14 * (size_t) count);
		free(probes);
	}
	free(table.values);
}

static void
near_duplicates_are_told_apart(Channel *channel)
{
	const uint32_t dims = 96;
	const Shape shape = FLOAT_SHAPE(dims);
	Table table = {
		{1, 1, 1, shape, placement, {0}}, 1, make_rows(KIND_ISOTROPIC, shape, 0, 6000), 6000};
	float *values = table.values;

	snprintf(rig_case, sizeof rig_case, "near-duplicates");
	for (size_t i = 3 * dims; i < table.rows * dims; i++)
		values[i] = values[i % (3 * dims)] + 3e-3f * values[i];
	CHECK(rig_load(channel, table.key, 1, values, table.rows) == STATUS_SUCCESS);
	CHECK(check_search(channel, &table, request_for(&table, METRIC_COSINE, 9, 10, INFINITY),
	                   values + 9 * dims) < 9 * 40);
	free(values);
}

/* A GPU has a kernel for each of these widths, and splits so many probes among its blocks. */
static void
large_batches(Channel *channel)
{
	static const uint32_t dimensions[] = {100, 256, 300, 512};

	for (int i = 0; i < 8; i++)
	{
		Kind kind = i % 3 == 2 ? KIND_OFFSET : KIND_ISOTROPIC;
		Table table = load_table(channel, kind, FLOAT_SHAPE(dimensions[i / 2]), 2000 + 37 * i);
		Metric metric = i % 2 ? METRIC_COSINE : METRIC_COSINE + 1 + i / 2 % 3;
		uint32_t count = 1200 - 110 * i;
		void *probes = make_probes(&table, kind, count);

		snprintf(rig_case, sizeof rig_case, "large batch %d", i);
		check_search(channel, &table, request_for(&table, metric, count, 3, INFINITY), probes);
		free(probes);
		free(table.values);
	}
}

static void
run_cases(int gpus, uint64_t first_seed, uint64_t cases, bool large_ones)
{
	rig_start(rig_settings(gpus));
	Channel channel = rig_connect();

	for (uint64_t seed = first_seed; seed < first_seed + cases; seed++)
		random_case(&channel, seed);
	bounds_are_tight(&channel, KIND_LOW_RANK, 160);
	if (large_ones)
	{
		bounds_are_tight(&channel, KIND_ISOTROPIC, 256);
		near_duplicates_are_told_apart(&channel);
	}
	if (large_ones && gpus > 0)
		large_batches(&channel);
	channel_close(&channel);
	rig_stop();
}

int
main(int argc, char **argv)
{
	return run_on_each_device(argc, argv, 56, &placement, run_cases);
}
