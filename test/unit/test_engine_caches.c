/* How caches change, share memory and take turns. Usage: [cpu|gpu] */
#include <math.h>
#include <poll.h>
#include <string.h>

#include "engine/contract.h"
#include "engine/samples.h"
#include "common/service/memory.h"

#define DIMS 64
#define MEGABYTE (1 << 20)

static Placement placement;
static Channel channel;

static void
begin(const char *name, ServiceSettings settings)
{
	snprintf(rig_case, sizeof rig_case, "%s", name);
	rig_start(settings);
	channel = rig_connect();
}

static void
end(Table *table)
{
	free(table->values);
	channel_close(&channel);
	rig_stop();
}

static ServiceSettings
limited_to(int64_t bytes)
{
	ServiceSettings settings = rig_settings(placement == PLACE_GPU);
	*(placement == PLACE_GPU ? &settings.gpu_memory_limit : &settings.cpu_memory_limit) = bytes;
	return settings;
}

static Table
table_of(uint32_t number, Kind kind, size_t rows)
{
	return (Table){{1, number, 1, FLOAT_SHAPE(DIMS), placement, {0}},
	               1,
	               make_rows(kind, FLOAT_SHAPE(DIMS), 0, rows),
	               rows};
}

static Status
load(const Table *table)
{
	return rig_load(&channel, table->key, table->stamp, table->values, table->rows);
}

static size_t
check_own_rows(const Table *table, uint32_t probes)
{
	return check_search(&channel, table, request_for(table, METRIC_L2, probes, 10, INFINITY),
	                    table->values);
}

static void
test_changes(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 4000);
	uint64_t state = 1;

	begin("blocks are replaced, trimmed and added", limited_to(64 * MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	for (size_t step = 1; step < 200; step++)
	{
		size_t rows = step % 10 ? table.rows : (100 + next_random(&state) % 400) * BLOCK_TUPLES;
		size_t first =
			rows > table.rows ? table.rows : next_random(&state) % BLOCKS_OF(rows) * BLOCK_TUPLES;
		size_t count = rows > table.rows ? rows - first : BLOCK_TUPLES;
		float *changed = (float *) table.values + first * DIMS;

		fill_rows(changed, step % 7 ? KIND_ISOTROPIC : KIND_MAGNITUDES, FLOAT_SHAPE(DIMS),
		          step * 4000, count);
		table.rows = rows;
		table.stamp++;
		CHECK(rig_search(&channel, request_for(&table, METRIC_L2, 1, 1, 1), changed).status ==
		      STATUS_STALE);
		CHECK(rig_lease(&channel, table.key, table.stamp, rows) == STATUS_SUCCESS);
		CHECK(rig_put(&channel, FLOAT_SHAPE(DIMS), first, changed, count) == STATUS_SUCCESS);
		CHECK(rig_commit(&channel, table.stamp, rows) == STATUS_SUCCESS);
		CHECK(load(&table) == STATUS_SUCCESS);
		check_search(&channel, &table, request_for(&table, 1 + step % 4, 2, 5, INFINITY), changed);
	}
	end(&table);
}

static void
test_drift(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 8000);

	begin("a cache that drifts is fitted again", limited_to(64 * MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	for (size_t i = 0; i < table.rows * DIMS; i++)
		((float *) table.values)[i] += 100;
	table.stamp++;
	CHECK(load(&table) == STATUS_SUCCESS);
	CHECK(check_own_rows(&table, 10) < 200);
	end(&table);
}

static void
test_eviction(void)
{
	Table table = table_of(0, KIND_ISOTROPIC, 10000);

	begin("spare planes go first, then the idlest cache", limited_to(7 * MEGABYTE / 2));
	for (table.key.table = 1; table.key.table <= 3; table.key.table++)
		CHECK(load(&table) == STATUS_SUCCESS);
	table.key.table = 1;
	check_own_rows(&table, 9);
	table.key.table = 4;
	CHECK(load(&table) == STATUS_SUCCESS);
	table.key.table = 5;
	CHECK(load(&table) == STATUS_SUCCESS);
	CHECK(rig_cache(&channel, 2).rows == 0);
	table.key.table = 1;
	CHECK(rig_cache(&channel, 1).spare_bytes == 0);
	check_own_rows(&table, 9);

	Table huge = table_of(6, KIND_ISOTROPIC, 60000);
	CHECK(load(&huge) == STATUS_NO_MEMORY);
	CHECK(rig_lease(&channel, huge.key, 1, huge.rows) == STATUS_NO_MEMORY);
	check_own_rows(&table, 1);
	if (placement == PLACE_GPU)
	{
		huge.key.placement = PLACE_AUTO;
		huge.key.table++;
		CHECK(load(&huge) == STATUS_SUCCESS);
		CacheInfo info = rig_cache(&channel, huge.key.table);
		CHECK(info.gpu_rows > 0 && info.gpu_rows < info.rows);
		check_own_rows(&huge, 20);
	}
	free(huge.values);
	end(&table);
}

static bool
has_reply(const Channel *other, int timeout_ms)
{
	return poll(&(struct pollfd){other->socket, POLLIN, 0}, 1, timeout_ms) == 1;
}

static void
test_leases(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 80);
	LeaseRequest request = {.key = table.key, .stamp = 5};

	begin("one refresher at a time", limited_to(MEGABYTE));
	Channel second = rig_connect(), third = rig_connect();
	CHECK(rig_put(&second, FLOAT_SHAPE(DIMS), 0, table.values, 8) == STATUS_STALE);
	CHECK(rig_lease(&second, table.key, 5, 80) == STATUS_SUCCESS);
	rig_send(&channel, OP_LEASE, &request, sizeof request);
	CHECK(!has_reply(&channel, 50));
	rig_send(&third, OP_LEASE, &request, sizeof request);

	channel_close(&second);
	CHECK(rig_receive(&channel).code == STATUS_SUCCESS && ((LeaseReply *) channel.buffer)->granted);
	CHECK(rig_commit(&channel, 7, 0) == STATUS_SUCCESS);
	CHECK(rig_receive(&third).code == STATUS_SUCCESS && !((LeaseReply *) third.buffer)->granted);
	channel_close(&third);
	end(&table);
}

static void
test_sharing(void)
{
	enum
	{
		CLIENTS = 40,
		BATCH = 4096
	};
	Table table = table_of(1, KIND_ISOTROPIC, 30000);
	Channel clients[CLIENTS];
	SearchRequest requests[CLIENTS];

	begin("searches share passes with each other and a batch", limited_to(64 * MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	rig_ask(&channel, request_for(&table, METRIC_L2, BATCH, 3, INFINITY), table.values);
	for (size_t c = 0; c < CLIENTS; c++)
	{
		clients[c] = rig_connect();
		requests[c] = request_for(&table, 1 + c % 2, 1 + c % 3, c % 5 ? 1 + c : WANT_ALL, 0.9);
		rig_ask(&clients[c], requests[c], (float *) table.values + c * DIMS);
	}
	for (size_t c = 0; c < CLIENTS; c++)
	{
		if (c % 8)
			check_answer(&table, requests[c], (float *) table.values + c * DIMS,
			             rig_answer(&clients[c]));
		channel_close(&clients[c]);
	}

	RigAnswer batch = rig_answer(&channel);
	CHECK(batch.status == STATUS_SUCCESS && batch.reply.answered == BATCH);
	for (size_t p = 0, at = 0; p < BATCH; at += batch.answers[p++].count)
		CHECK(batch.candidates[at].row == ROW_ID(p));
	end(&table);
}

static void
test_large_answers(void)
{
	Table table = table_of(1, KIND_DUPLICATES, 60000);

	begin("answers too large for one pass or reply", limited_to(64 * MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	RigAnswer answer =
		rig_search(&channel, request_for(&table, METRIC_L2, 2048, 1, INFINITY), table.values);
	CHECK(answer.reply.answered < 2048);
	check_answer(&table, request_for(&table, METRIC_L2, 2048, 1, INFINITY), table.values, answer);
	end(&table);
}

static void
test_spreading(int gpus)
{
	Table table = table_of(1, KIND_ISOTROPIC, 200000);

	begin("a cache is spread evenly over the GPUs", rig_settings(gpus));
	CHECK(load(&table) == STATUS_SUCCESS);
	check_own_rows(&table, 1);
	check_own_rows(&table, 12);

	uint64_t share = rig_cache(&channel, 1).gpu_bytes / gpus;
	CHECK(rig_call(&channel, OP_DEVICES, NULL, 0) == STATUS_SUCCESS);
	for (const DeviceInfo *gpu = (DeviceInfo *) channel.buffer; gpus > 0; gpu++, gpus--)
		CHECK(gpu->is_gpu && gpu->used_bytes > share / 2 && gpu->used_bytes < share * 3 / 2);
	end(&table);
}

int
main(int argc, char **argv)
{
	placement = argc > 1 && strcmp(argv[1], "gpu") == 0 ? PLACE_GPU : PLACE_CPU;
	test_changes();
	test_drift();
	test_eviction();
	test_leases();
	test_sharing();
	test_large_answers();
	for (int gpus = 2; placement == PLACE_GPU && gpus <= 4; gpus *= 2)
		test_spreading(gpus);
	return 0;
}
