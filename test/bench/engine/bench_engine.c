/*
 * Times the engine with no server: one client, fresh probes, the median.
 * Usage: bench_engine cpu|gpu isotropic|low-rank|sloping|steep ROWS DIMS WORK...
 * DIMS 0 means hashes. A WORK is PROBES[:WANT], conditions[:PROBES], partitions[:COUNT],
 * crowd[:CLIENTS], loose[:PROBES], load[:CLIENTS], pairs or textbook. After the word l2, PROBES
 * uses that metric, and after within:HUNDREDTHS that threshold.
 */
#include <math.h>
#include <string.h>

#include "choosing.h"
#include "common/service/memory.h"
#include "engine/base/pool.h"
#include "engine/codec/layout.h"
#include "loading.h"
#include "textbook.h"

#define CHUNK_BYTES_OF_ROWS (256 << 20)
#define LOOSE_ROWS 3000

static void
load(Channel *channel, const Table *table, Kind kind)
{
	Shape shape = table->key.shape;
	size_t chunk = round_up(CHUNK_BYTES_OF_ROWS / value_bytes(shape), BLOCK_TUPLES);
	void *values = allocate_zeroed(MIN(chunk, table->rows), value_bytes(shape));
	double seconds = 0;

	CHECK(rig_begin_sweep(channel, table->key, 1, table->rows) == STATUS_SUCCESS);
	for (size_t first = 0; first < table->rows; first += chunk)
	{
		size_t count = MIN(chunk, table->rows - first);
		fill_in_parallel(values, kind, shape, first, count);
		seconds -= seconds_now();
		CHECK(rig_put(channel, shape, first, values, count) == STATUS_SUCCESS);
		seconds += seconds_now();
	}
	CHECK(rig_end_sweep(channel, 1, table->rows) == STATUS_SUCCESS);
	free(values);

	double loaded = seconds_now();
	CacheInfo info = rig_settled_cache(channel, table->key.table);

	printf(
		"%zu x %u: loaded at %.2f M rows/s; %u axes after %.2f s; %.1f bytes a row, and %.1f spare\n",
		table->rows, shape.dims, (double) table->rows / seconds / 1e6, info.layer_axes,
		seconds_now() - loaded,
		(double) ((info.gpu_bytes ?: info.cpu_bytes) - info.spare_bytes) / (double) table->rows,
		(double) info.spare_bytes / (double) table->rows);
}

static void
time_nearest(Channel *channel, const Table *table, Kind kind, uint32_t probes, uint64_t want,
             bool l2, double within)
{
	SearchedCache cache = {table->key, 1, {0}};
	SearchMessage message = plain_search(&cache, 1, probes, want);
	void *values = make_rows(kind, table->key.shape, table->rows - 1, probes);
	Timing timing;

	message.head.metric = l2 ? METRIC_L2 : message.head.metric;
	message.head.max_distance = within;

	/* The last row must find itself. */
	message.probes = values;
	rig_ask_message(channel, &message);

	RigAnswer answer = rig_answer(channel);

	CHECK(answer.status == STATUS_SUCCESS && answer.candidates[0].row == ROW_ID(table->rows - 1));
	time_searches(channel, kind, 0, &message, 1, &timing);
	printf("  %4u probes, want %5lu: %8.3f ms (best %.3f, p99 %.3f), %.1f candidates a probe\n",
	       probes, want, timing.median, timing.best, timing.p99, timing.candidates);
	free(values);
}

/* A batch within a threshold so loose that its answers take many replies. */
static void
time_loose_batch(Channel *channel, const Table *table, Kind kind, uint32_t probes)
{
	SearchedCache cache = {table->key, 1, {0}};
	SearchMessage message = plain_search(&cache, 1, 1, LOOSE_ROWS);
	char *values = make_rows(kind, table->key.shape, table->rows, probes);
	size_t replies = 0;

	message.probes = values;
	rig_ask_message(channel, &message);
	message.head.max_distance = rig_answer(channel).answers[0].rest_bound;
	message.head.want = WANT_ALL;

	double started = seconds_now();

	for (uint32_t done = 0; done < probes; replies++)
	{
		message.probes = values + done * value_bytes(table->key.shape);
		message.head.probe_count = probes - done;
		rig_ask_message(channel, &message);

		RigAnswer answer = rig_answer(channel);

		CHECK(answer.status == STATUS_SUCCESS && answer.reply.answered > 0);
		done += answer.reply.answered;
	}
	printf("  %4u probes with about %d rows each: %.3f ms a probe, in %zu replies\n", probes,
	       LOOSE_ROWS, 1e3 * (seconds_now() - started) / probes, replies);
	free(values);
}

static void
time_crowds(const Table *table, Kind kind, uint32_t clients)
{
	SearchedCache cache = {table->key, 1, {0}};

	for (int work = 100; work <= 400; work *= 2)
		printf("  %u clients that work %d us between searches: %.0f a second\n", clients, work,
		       time_crowd(kind, plain_search(&cache, 1, 1, 10), clients, work * 1e-6));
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

	fill_in_parallel(values, kind, shape, 0, table->rows + 1);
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
	Kind kind = strcmp(argv[2], "low-rank") == 0  ? KIND_LOW_RANK
	            : strcmp(argv[2], "sloping") == 0 ? KIND_SLOPING
	            : strcmp(argv[2], "steep") == 0   ? KIND_STEEP
	                                              : KIND_ISOTROPIC;
	uint32_t dims = strtoul(argv[4], NULL, 10);
	CacheKey key = {1,  1, 1, dims ? FLOAT_SHAPE(dims) : HASH_SHAPE, on_gpu ? PLACE_GPU : PLACE_CPU,
	                {0}};
	Table table = {key, 1, NULL, strtoul(argv[3], NULL, 10)};

	bool l2 = false;
	double within = INFINITY;

	setlinebuf(stdout);
	rig_start(rig_settings(on_gpu));
	Channel channel = rig_connect();
	for (char **work = argv + 5; *work; work++)
	{
		const char *name = strsep(work, ":");
		uint32_t number = *work ? strtoul(*work, NULL, 10) : 0;

		if (strcmp(name, "load") == 0)
		{
			time_shared_load(&channel, &table, kind, number ?: 16);
			continue;
		}
		if (rig_cache(&channel, key.table).rows == 0)
			load(&channel, &table, kind);
		if (strcmp(name, "l2") == 0)
			l2 = true;
		else if (strcmp(name, "within") == 0)
			within = number / 100.0;
		else if (strcmp(name, "pairs") == 0)
			time_pairs(&channel, &table);
		else if (strcmp(name, "textbook") == 0)
			time_textbook(&table, kind);
		else if (strcmp(name, "conditions") == 0)
			time_conditions(&channel, &table, kind, number ?: 1);
		else if (strcmp(name, "crowd") == 0)
			time_crowds(&table, kind, number ?: 32);
		else if (strcmp(name, "loose") == 0)
			time_loose_batch(&channel, &table, kind, number ?: MAX_PROBES_PER_REQUEST);
		else if (strcmp(name, "partitions") == 0)
			time_partitions(&channel, &table, kind, number ?: 128);
		else
			time_nearest(&channel, &table, kind, strtoul(name, NULL, 10), number ?: 10, l2, within);
	}
	channel_close(&channel);
	rig_stop();
	return 0;
}
