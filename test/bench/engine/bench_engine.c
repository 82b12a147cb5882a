/*
 * Times the engine with no server: one client, fresh probes, the median.
 * Usage: bench_engine cpu|gpu isotropic|low-rank ROWS DIMS [PROBES:WANT | pairs | textbook]...
 * DIMS 0 means hashes.
 */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "engine/codec/codec.h"
#include "engine/contract.h"
#include "common/service/memory.h"
#include "engine/base/pool.h"
#include "engine/samples.h"
#include "textbook.h"

#define CHUNK_BYTES_OF_ROWS (256 << 20)
#define MOST_TIMINGS 1000
#define SECONDS_EACH 0.6
#define MOST_THREADS 64
#define FIRST_PROBE 4000000000

typedef struct Fill
{
	void *values;
	Kind kind;
	Shape shape;
	size_t first;
	size_t count;
} Fill;

static void *
fill_share(void *argument)
{
	Fill *fill = argument;
	fill_rows(fill->values, fill->kind, fill->shape, fill->first, fill->count);
	return NULL;
}

/* The engine's pool is the engine's, so this starts threads of its own. */
static void
fill_in_parallel(Fill all)
{
	size_t threads = MIN(rig_settings(0).cpu_threads, MOST_THREADS);
	pthread_t workers[MOST_THREADS];
	Fill shares[MOST_THREADS];

	for (size_t t = 0; t < threads; t++)
	{
		size_t begin = all.count * t / threads, end = all.count * (t + 1) / threads;
		shares[t] = (Fill){(char *) all.values + begin * value_bytes(all.shape), all.kind,
		                   all.shape, all.first + begin, end - begin};
		pthread_create(&workers[t], NULL, fill_share, &shares[t]);
	}
	for (size_t t = 0; t < threads; t++)
		pthread_join(workers[t], NULL);
}

static void
load(Channel *channel, const Table *table, Kind kind)
{
	Shape shape = table->key.shape;
	size_t chunk = round_up(CHUNK_BYTES_OF_ROWS / value_bytes(shape), BLOCK_TUPLES);
	void *values = allocate_zeroed(MIN(chunk, table->rows), value_bytes(shape));
	double seconds = 0;

	CHECK(rig_lease(channel, table->key, 1, table->rows) == STATUS_SUCCESS);
	for (size_t first = 0; first < table->rows; first += chunk)
	{
		size_t count = MIN(chunk, table->rows - first);
		fill_in_parallel((Fill){values, kind, shape, first, count});
		seconds -= seconds_now();
		CHECK(rig_put(channel, shape, first, values, count) == STATUS_SUCCESS);
		seconds += seconds_now();
	}
	CHECK(rig_commit(channel, 1, table->rows) == STATUS_SUCCESS);
	free(values);

	CacheInfo info = rig_cache(channel, table->key.table);
	printf("%zu x %u: loaded at %.2f M rows/s; %u axes; %.1f bytes a row, and %.1f spare\n",
	       table->rows, shape.dims, (double) table->rows / seconds / 1e6, info.sketch_axes,
	       (double) ((info.gpu_bytes ?: info.cpu_bytes) - info.spare_bytes) / (double) table->rows,
	       (double) info.spare_bytes / (double) table->rows);
}

static int
compare_doubles(const void *a, const void *b)
{
	return (*(const double *) a > *(const double *) b) -
	       (*(const double *) a < *(const double *) b);
}

static void
time_searches(Channel *channel, const Table *table, Kind kind, uint32_t probes, uint64_t want)
{
	Shape shape = table->key.shape;
	SearchRequest request =
		request_for(table, shape.element == ELEMENT_FLOAT ? METRIC_COSINE : METRIC_HAMMING, probes,
	                want, INFINITY);
	double timings[MOST_TIMINGS], spent = 0;
	size_t count = 0, candidates = 0;

	/* The last row must find itself. */
	void *values = make_rows(kind, shape, table->rows - 1, probes);
	RigAnswer answer = rig_search(channel, request, values);
	CHECK(answer.status == STATUS_SUCCESS && answer.candidates[0].row == ROW_ID(table->rows - 1));

	for (; count < MOST_TIMINGS && (count < 3 || spent < SECONDS_EACH); spent += timings[count++])
	{
		fill_rows(values, kind, shape, FIRST_PROBE + count * probes, probes);
		timings[count] = -seconds_now();
		answer = rig_search(channel, request, values);
		timings[count] += seconds_now();
		CHECK(answer.status == STATUS_SUCCESS && answer.reply.answered == probes);
		candidates += answer.answers[0].count;
	}
	qsort(timings, count, sizeof(double), compare_doubles);
	printf("  %4u probes, want %5lu: %8.3f ms (best %.3f, p99 %.3f), %.1f candidates a probe\n",
	       probes, want, 1e3 * timings[count / 2], 1e3 * timings[0],
	       1e3 * timings[count * 99 / 100], (double) candidates / (double) count);
	free(values);
}

static void
time_pairs(Channel *channel, const Table *table)
{
	PairsRequest request = {
		table->key, 1, 0.05,
		table->key.shape.element == ELEMENT_FLOAT ? METRIC_COSINE : METRIC_HAMMING, 0};
	double started = seconds_now();
	size_t pairs = 0;

	while (request.first_block != NO_MORE_BLOCKS)
	{
		CHECK(rig_call(channel, OP_PAIRS, &request, sizeof request) == STATUS_SUCCESS);
		pairs += ((PairsReply *) channel->buffer)->count;
		request.first_block = ((PairsReply *) channel->buffer)->next_block;
	}
	printf("  all pairs: %.3f s, %zu candidates\n", seconds_now() - started, pairs);
}

static void
time_textbook(const Table *table, Kind kind)
{
#ifdef HAVE_CUDA
	Shape shape = table->key.shape;
	float *values = allocate_zeroed(table->rows + 1, value_bytes(shape));

	fill_in_parallel((Fill){values, kind, shape, 0, table->rows + 1});
	CHECK(
		time_textbook_kernels(values, table->rows, shape.dims, values + table->rows * shape.dims));
	free(values);
#else
	(void) table, (void) kind;
	puts("  skipped the textbook kernels, as this was built without nvcc");
#endif
}

int
main(int argc, char **argv)
{
	snprintf(rig_case, sizeof rig_case, "see the usage in " __FILE__);
	CHECK(argc >= 5);

	bool on_gpu = strcmp(argv[1], "gpu") == 0;
	Kind kind = strcmp(argv[2], "low-rank") == 0 ? KIND_LOW_RANK : KIND_ISOTROPIC;
	uint32_t dims = strtoul(argv[4], NULL, 10);
	CacheKey key = {1,  1, 1, dims ? FLOAT_SHAPE(dims) : HASH_SHAPE, on_gpu ? PLACE_GPU : PLACE_CPU,
	                {0}};
	Table table = {key, 1, NULL, strtoul(argv[3], NULL, 10)};

	setlinebuf(stdout);
	rig_start(rig_settings(on_gpu));
	Channel channel = rig_connect();
	load(&channel, &table, kind);
	for (char **work = argv + 5; *work; work++)
	{
		char *want;
		uint32_t probes = strtoul(*work, &want, 10);

		if (strcmp(*work, "pairs") == 0)
			time_pairs(&channel, &table);
		else if (strcmp(*work, "textbook") == 0)
			time_textbook(&table, kind);
		else
			time_searches(&channel, &table, kind, probes, *want ? strtoul(want + 1, NULL, 10) : 10);
	}
	channel_close(&channel);
	rig_stop();
	return 0;
}
