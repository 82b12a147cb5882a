#include "loading.h"

#include <pthread.h>

#include "common/service/memory.h"
#include "engine/base/pool.h"

/* The rows repeat after so many bytes. Making them all would take longer than the load. */
#define DISTINCT_BYTES (256 << 20)

/* About what a backend spends on reading a row, which keeps its core from the engine. */
#define READING_SECONDS 1e-6

typedef struct Load
{
	SweepRequest request;
	size_t rows;
	const char *values;
	size_t distinct_rows;
	double reading_seconds;
} Load;

static void *
take_part(void *argument)
{
	const Load *load = argument;
	SweepRequest request = load->request;
	Channel channel = rig_connect();

	CHECK(rig_sweep(&channel, request, (RigRows){0}) == STATUS_SUCCESS);
	for (SweepReply reply; (reply = *(SweepReply *) channel.buffer).count > 0;)
	{
		RigRows run = {.first = (size_t) reply.first * BLOCK_TUPLES, .hash = 1};

		run.count = MIN((size_t) reply.count * BLOCK_TUPLES, load->rows - run.first);
		run.values = load->values +
		             run.first % (load->distinct_rows - run.count) * value_bytes(request.key.shape);
		for (double end = seconds_now() + load->reading_seconds * (double) run.count;
		     seconds_now() < end;)
			continue;
		request.sweep = reply.state.sweep;
		CHECK(rig_sweep(&channel, request, run) == STATUS_SUCCESS);
	}
	channel_close(&channel);
	return NULL;
}

void
time_shared_load(Channel *channel, const Table *table, Kind kind, uint32_t clients)
{
	Shape shape = table->key.shape;
	char *values = allocate_zeroed(DISTINCT_BYTES, 1);
	Load load = {rig_sweep_request(table->key, 1, table->rows), table->rows, values,
	             DISTINCT_BYTES / value_bytes(shape), 0};
	pthread_t *threads = allocate_zeroed(clients, sizeof *threads);
	CacheFilter own = {.database = table->key.database, .table = ++load.request.key.table};

	fill_in_parallel(values, kind, shape, 0, load.distinct_rows);
	for (int reading = 0; reading < 2; reading++)
	{
		double started = seconds_now();

		load.reading_seconds = reading * READING_SECONDS;
		for (uint32_t c = 0; c < clients; c++)
			CHECK(pthread_create(&threads[c], NULL, take_part, &load) == 0);
		for (uint32_t c = 0; c < clients; c++)
			pthread_join(threads[c], NULL);
		printf("  %u clients that take %.0f us to read a row: loaded in %.2f s\n", clients,
		       1e6 * load.reading_seconds, seconds_now() - started);
		CHECK(rig_cache(channel, own.table).rows == table->rows);
		CHECK(rig_call(channel, OP_EVICT, &own, sizeof own) == STATUS_SUCCESS);
	}
	free(threads);
	free(values);
}
