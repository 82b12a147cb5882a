#include "timing.h"

#include <math.h>
#include <pthread.h>

#include "common/service/memory.h"
#include "engine/base/pool.h"

#define MOST_ROUNDS 1000
#define SECONDS_EACH 0.3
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
void
fill_in_parallel(void *values, Kind kind, Shape shape, size_t first, size_t count)
{
	size_t threads = MIN(rig_settings(0).cpu_threads, MOST_THREADS);
	pthread_t workers[MOST_THREADS];
	Fill shares[MOST_THREADS];

	for (size_t t = 0; t < threads; t++)
	{
		size_t begin = count * t / threads, end = count * (t + 1) / threads;
		shares[t] = (Fill){(char *) values + begin * value_bytes(shape), kind, shape, first + begin,
		                   end - begin};
		pthread_create(&workers[t], NULL, fill_share, &shares[t]);
	}
	for (size_t t = 0; t < threads; t++)
		pthread_join(workers[t], NULL);
}

SearchMessage
plain_search(const SearchedCache *caches, uint32_t cache_count, uint32_t probe_count, uint64_t want)
{
	Metric metric = caches->key.shape.element == ELEMENT_FLOAT ? METRIC_COSINE : METRIC_HAMMING;

	return (SearchMessage){.head = {want, INFINITY, metric, probe_count, cache_count, 0, 0, 0},
	                       .caches = caches};
}

static int
compare_doubles(const void *a, const void *b)
{
	return (*(const double *) a > *(const double *) b) -
	       (*(const double *) a < *(const double *) b);
}

/* Returns its milliseconds, and adds to the timing's candidates. */
static double
time_search(Channel *channel, Kind kind, float lean, SearchMessage message, Timing *timing)
{
	static size_t drawn;
	Shape shape = message.caches->key.shape;
	size_t count = message.head.probe_count;
	float *probes = make_rows(kind, shape, FIRST_PROBE + (drawn += count), count);

	for (size_t p = 0; p < count && shape.element == ELEMENT_FLOAT; p++)
		probes[p * shape.dims] += lean;
	message.probes = probes;

	double started = seconds_now();

	rig_ask_message(channel, &message);

	RigAnswer answer = rig_answer(channel);
	double seconds = seconds_now() - started;

	CHECK(answer.status == STATUS_SUCCESS && answer.reply.answered == count);
	timing->candidates += (double) answer.answers[0].count;
	timing->rows_scanned = answer.reply.rows_scanned;
	free(probes);
	return 1e3 * seconds;
}

void
time_searches(Channel *channel, Kind kind, float lean, const SearchMessage *messages, size_t count,
              Timing *timings)
{
	double(*times)[MOST_ROUNDS] = allocate_zeroed(count, sizeof *times);
	double end = seconds_now() + SECONDS_EACH * (double) count;
	size_t rounds = 0;

	memset(timings, 0, count * sizeof *timings);
	for (; rounds < MOST_ROUNDS && (rounds < 5 || seconds_now() < end); rounds++)
		for (size_t m = 0; m < count; m++)
			times[m][rounds] = time_search(channel, kind, lean, messages[m], &timings[m]);
	for (size_t m = 0; m < count; m++)
	{
		qsort(times[m], rounds, sizeof(double), compare_doubles);
		timings[m].median = times[m][rounds / 2];
		timings[m].best = times[m][0];
		timings[m].p99 = times[m][rounds * 99 / 100];
		timings[m].candidates /= (double) rounds;
	}
	free(times);
}

typedef struct BusyClient
{
	pthread_t thread;
	SearchMessage message;
	double work_seconds;
	double end;
	size_t searches;
} BusyClient;

static void *
keep_asking(void *argument)
{
	BusyClient *client = argument;
	Channel channel = rig_connect();

	for (; seconds_now() < client->end; client->searches++)
	{
		rig_ask_message(&channel, &client->message);
		CHECK(rig_answer(&channel).status == STATUS_SUCCESS);
		for (double end = seconds_now() + client->work_seconds; seconds_now() < end;)
			continue;
	}
	channel_close(&channel);
	return NULL;
}

double
time_crowd(Kind kind, SearchMessage message, uint32_t clients, double work_seconds)
{
	Shape shape = message.caches->key.shape;
	char *probes = make_rows(kind, shape, FIRST_PROBE, clients);
	BusyClient *all = allocate_zeroed(clients, sizeof *all);
	double started = seconds_now();
	size_t searches = 0;

	for (uint32_t c = 0; c < clients; c++)
	{
		message.probes = probes + c * value_bytes(shape);
		all[c] = (BusyClient){0, message, work_seconds, started + SECONDS_EACH, 0};
		CHECK(pthread_create(&all[c].thread, NULL, keep_asking, &all[c]) == 0);
	}
	for (uint32_t c = 0; c < clients; c++)
	{
		pthread_join(all[c].thread, NULL);
		searches += all[c].searches;
	}
	free(all);
	free(probes);
	return (double) searches / (seconds_now() - started);
}
