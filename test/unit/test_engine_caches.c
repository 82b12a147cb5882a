/* How caches are loaded, change and take turns. Usage: [cpu|gpu] */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/pool.h"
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

static PatchRequest
patch_for(const Table *table, uint64_t from, uint64_t to)
{
	return (PatchRequest){.key = table->key, .from = from, .to = to};
}

static RigRows
rows_of(const Table *table, size_t first, size_t count)
{
	return (RigRows){
		.first = first, .count = count, .values = (float *) table->values + first * DIMS};
}

static RigRows
block_rows(const Table *table, SweepReply reply)
{
	return rows_of(table, (size_t) reply.first * BLOCK_TUPLES, (size_t) reply.count * BLOCK_TUPLES);
}

static uint64_t
patched_stamp(PatchRequest request, RigRows rows)
{
	CHECK(rig_patch(&channel, request, rows) == STATUS_SUCCESS);
	return ((CacheState *) channel.buffer)->stamp;
}

static SweepReply
step(Channel *over, SweepRequest *request, RigRows rows)
{
	CHECK(rig_sweep(over, *request, rows) == STATUS_SUCCESS);

	SweepReply reply = *(SweepReply *) over->buffer;
	request->sweep = reply.state.sweep;
	return reply;
}

static void
test_changes(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 4000);
	uint64_t state = 1;

	begin("blocks are replaced, trimmed and added", limited_to(64 * MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	for (size_t turn = 1; turn < 200; turn++)
	{
		size_t rows = turn % 10 ? table.rows : (100 + next_random(&state) % 400) * BLOCK_TUPLES;
		size_t first =
			rows > table.rows ? table.rows : next_random(&state) % BLOCKS_OF(rows) * BLOCK_TUPLES;
		size_t count = rows > table.rows ? rows - first : BLOCK_TUPLES;
		float *changed = (float *) table.values + first * DIMS;
		bool by_sweep = rows < table.rows || turn % 3 == 0;

		fill_rows(changed, turn % 7 ? KIND_ISOTROPIC : KIND_MAGNITUDES, FLOAT_SHAPE(DIMS),
		          turn * 4000, count);
		table.rows = rows;
		table.stamp++;
		CHECK(rig_search(&channel, request_for(&table, METRIC_L2, 1, 1, 1), changed).status ==
		      STATUS_STALE);
		if (by_sweep)
			CHECK(load(&table) == STATUS_SUCCESS);
		else
			CHECK(patched_stamp(patch_for(&table, table.stamp - 1, table.stamp),
			                    rows_of(&table, first, count)) == table.stamp);
		CHECK(rig_cache(&channel, 1).rows == rows);
		check_search(&channel, &table, request_for(&table, 1 + turn % 4, 2, 5, INFINITY), changed);
	}
	end(&table);
}

static void
test_patches(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 800);
	RigRows emptied = {.count = 80}, wrong = rows_of(&table, 400, 16);
	PatchRequest tagged = patch_for(&table, 10, 20);

	begin("a patch applies only to the stamps that it covers", limited_to(MEGABYTE));
	CHECK(patched_stamp(patch_for(&table, 0, 5), emptied) == 0);
	table.stamp = 10;
	CHECK(load(&table) == STATUS_SUCCESS);
	tagged.tags[0] = 1;
	CHECK(patched_stamp(patch_for(&table, 11, 20), emptied) == 10);
	CHECK(patched_stamp(patch_for(&table, 5, 10), emptied) == 10);
	CHECK(patched_stamp(tagged, emptied) == 10);
	CHECK(rig_cache(&channel, 1).rows == 800);

	/* Of three blocks, the first two come again under the hash that they have. */
	RigRows hashed = rows_of(&table, 0, 16);
	hashed.hash = wrong.hash = 7;
	wrong.first = 0;
	wrong.count = 24;
	CHECK(patched_stamp(patch_for(&table, 5, 20), hashed) == 20);
	CHECK(patched_stamp(patch_for(&table, 20, 21), wrong) == 21);
	memcpy((float *) table.values + 16 * DIMS, (float *) table.values + 416 * DIMS,
	       sizeof(float[8][DIMS]));
	check_own_rows(&table, 24);

	SweepRequest sweep = rig_sweep_request(table.key, 30, table.rows);
	step(&channel, &sweep, (RigRows){0});
	CHECK(patched_stamp(patch_for(&table, 21, 40), emptied) == 21);
	end(&table);
}

static void
test_carried_request(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 800);
	PatchRequest patch = patch_for(&table, 1, 2);
	PairsRequest pairs = {table.key, 2, 0.01, METRIC_L2, 0};

	begin("a patch carries the request that needs it", limited_to(MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	patch.next_operation = OP_PAIRS;
	patch.next_offset =
		rig_write_put(&channel, sizeof patch, table.key.shape, (RigRows){.count = 80});
	memcpy(channel.buffer, &patch, sizeof patch);
	memcpy(channel.buffer + patch.next_offset, &pairs, sizeof pairs);
	CHECK(rig_call(&channel, OP_PATCH, NULL, patch.next_offset + sizeof pairs) == STATUS_SUCCESS);
	CHECK(((PairsReply *) channel.buffer)->rows_total == 720);
	end(&table);
}

static void
test_shared_load(void)
{
	enum
	{
		LOADERS = 5
	};
	Table table = table_of(1, KIND_ISOTROPIC, 16000), older = table_of(1, KIND_OFFSET, 16000);
	SweepRequest requests[LOADERS];
	SweepReply replies[LOADERS];
	Channel loaders[LOADERS];
	uint64_t state = 1;

	begin("backends share a load, and none waits for one that stalls", limited_to(64 * MEGABYTE));
	for (size_t l = 0; l < LOADERS; l++)
	{
		loaders[l] = rig_connect();
		requests[l] = rig_sweep_request(table.key, table.stamp, table.rows);
		requests[l].want = 10 + 90 * l;
		replies[l] = step(&loaders[l], &requests[l], (RigRows){0});
		CHECK(replies[l].count == requests[l].want && requests[l].sweep == requests[0].sweep);
	}
	CHECK(rig_cache(&channel, 1).loader_pid == (uint32_t) getpid());

	/* The first two stall. One wakes up once others have done its blocks, and one after the end. */
	replies[2] = step(&loaders[2], &requests[2], block_rows(&table, replies[0]));
	step(&loaders[0], &requests[0], block_rows(&older, replies[0]));
	for (size_t l = 2; replies[l].count > 0; l = 2 + next_random(&state) % (LOADERS - 2))
		if ((replies[l] = step(&loaders[l], &requests[l], block_rows(&table, replies[l]))).count ==
		    0)
			break;
	replies[1] = step(&loaders[1], &requests[1], block_rows(&older, replies[1]));
	CHECK(replies[1].count == 0 && replies[1].state.stamp == table.stamp);
	CHECK(rig_cache(&channel, 1).rows == table.rows);
	check_own_rows(&table, 900);
	for (size_t l = 0; l < LOADERS; l++)
		channel_close(&loaders[l]);
	free(older.values);
	end(&table);
}

/* Each of the patches is several slices long, and they arrive together. */
static void
test_racing_patches(void)
{
	ServiceSettings settings = limited_to(64 * MEGABYTE);
	Table table = table_of(1, KIND_ISOTROPIC, 16000), older = table_of(1, KIND_OFFSET, 16000);

	begin("the image under a stamp is never an older patch's", settings);
	Channel other = rig_connect();
	CHECK(load(&table) == STATUS_SUCCESS);
	for (int turn = 0; turn < 4; turn++, table.stamp += 2)
	{
		Channel *channels[] = {&channel, &other};
		size_t lengths[2];

		for (int c = 0; c < 2; c++)
		{
			lengths[c] = rig_write_put(channels[c], sizeof(PatchRequest), table.key.shape,
			                           rows_of(c ? &table : &older, 0, table.rows));
			*(PatchRequest *) channels[c]->buffer =
				patch_for(&table, table.stamp, table.stamp + 1 + c);
		}
		for (int c = turn; c < turn + 2; c++)
			rig_send(channels[c % 2], OP_PATCH, NULL, lengths[c % 2]);
		CHECK(rig_receive(&channel).code == STATUS_SUCCESS &&
		      rig_receive(&other).code == STATUS_SUCCESS);
		check_own_rows(&table, 5);
	}
	channel_close(&other);
	free(older.values);
	end(&table);
}

static void
test_drift(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 8000);

	begin("a cache that drifts is rebuilt beside searches", limited_to(64 * MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	for (size_t i = 0; i < table.rows * DIMS; i++)
		((float *) table.values)[i] += 100;
	do
	{
		table.stamp++;
		CHECK(load(&table) == STATUS_SUCCESS && table.stamp < 1000);
	} while (!rig_cache(&channel, 1).wants_rebuild);

	size_t before = check_own_rows(&table, 10);
	SweepRequest rebuild = rig_sweep_request(table.key, table.stamp, table.rows);

	rebuild.flags |= SWEEP_REBUILD | SWEEP_UPKEEP;
	rebuild.want = 300;
	for (SweepReply reply = step(&channel, &rebuild, (RigRows){0}); reply.count > 0;)
	{
		CHECK(check_own_rows(&table, 1) > 0 && rig_cache(&channel, 1).loading);
		reply = step(&channel, &rebuild, block_rows(&table, reply));
	}
	CHECK(check_own_rows(&table, 10) < MIN(before, 200) && !rig_cache(&channel, 1).wants_rebuild);
	end(&table);
}

static void
test_added_tags(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 800);
	RigRows rows = rows_of(&table, 0, table.rows);
	static int64_t values[800][MAX_TAGS];
	static uint8_t nulls[800];

	begin("a tag is added beside searches, and the oldest gives way", limited_to(MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	rows.tags = (RigTags){.values = values[0], .nulls = nulls};
	for (TagId tag = 1; tag <= MAX_TAGS + 1; tag++)
	{
		SweepRequest request = rig_sweep_request(table.key, table.stamp, table.rows);

		request.tags[2] = tag;
		memmove(rows.tags.ids + 1, rows.tags.ids, (MAX_TAGS - 1) * sizeof(TagId));
		rows.tags.ids[0] = tag;
		CHECK(step(&channel, &request, (RigRows){0}).state.tags[0] == tag);
		CHECK(rig_cache(&channel, 1).state.tags[0] == tag - 1);
		check_own_rows(&table, 2);
		CHECK(rig_sweep_all(&channel, request, rows) == STATUS_SUCCESS);
		CHECK(memcmp(rig_cache(&channel, 1).state.tags, rows.tags.ids, sizeof rows.tags.ids) == 0);
	}
	end(&table);
}

static void
test_odd_blocks(void)
{
	enum
	{
		BLOCKS = 3000
	};
	Table table = table_of(1, KIND_ISOTROPIC, 80);
	uint32_t oddities[BLOCKS] = {0};
	uint64_t state = 1;

	begin("blocks with odd values are listed, even those with no row", limited_to(MEGABYTE));
	CHECK(load(&table) == STATUS_SUCCESS);
	for (; table.stamp < 100; table.stamp++)
	{
		size_t first = next_random(&state) % BLOCKS, count = next_random(&state) % (BLOCKS - first);
		RigRows rows = {.first = first * BLOCK_TUPLES,
		                .count = count * BLOCK_TUPLES,
		                .oddities = next_random(&state) % 8};
		OddBlocksRequest request = {table.key, table.stamp + 1, next_random(&state) % 8,
		                            next_random(&state) % BLOCKS};

		CHECK(rig_call(&channel, OP_ODD_BLOCKS, &request, sizeof request) == STATUS_STALE);
		patched_stamp(patch_for(&table, table.stamp, table.stamp + 1), rows);
		for (size_t block = first; block < first + count; block++)
			oddities[block] = rows.oddities;
		rig_send(&channel, OP_ODD_BLOCKS, &request, sizeof request);

		size_t listed = rig_receive(&channel).length / sizeof(uint32_t), expected = 0;
		for (uint32_t block = request.first_block;
		     block < BLOCKS && expected < ODD_BLOCKS_PER_REPLY; block++)
			if (oddities[block] & request.oddities)
				CHECK(((uint32_t *) channel.buffer)[expected++] == block);
		CHECK(listed == expected);
	}
	end(&table);
}

static uint64_t
evicted(CacheFilter filter)
{
	CHECK(rig_call(&channel, OP_EVICT, &filter, sizeof filter) == STATUS_SUCCESS);
	return *(uint64_t *) channel.buffer;
}

static void
test_filters(void)
{
	Table table = table_of(1, KIND_ISOTROPIC, 80);
	CacheFilter first_column = {.database = 1, .table = 1, .column = 1};

	begin("every cache of a column is found, whatever its length", limited_to(4 * MEGABYTE));
	for (table.key.column = 1; table.key.column <= 2; table.key.column++)
		for (table.stamp = 1; table.stamp <= 3; table.stamp++)
		{
			table.key.shape.dims = table.stamp;
			CHECK(load(&table) == STATUS_SUCCESS);
		}
	rig_send(&channel, OP_CACHES, &first_column, sizeof first_column);
	CHECK(rig_receive(&channel).length == 3 * sizeof(CacheInfo));
	first_column.below_stamp = 3;
	CHECK(evicted(first_column) == 2);

	/* Only a stall of a second between these two requests would let the load be evicted. */
	SweepRequest load_request = rig_sweep_request(table.key, 1, table.rows);
	CacheFilter loading = {.database = 1, .column = table.key.column, .below_stamp = 1};
	double started = seconds_now();
	step(&channel, &load_request, (RigRows){0});
	CHECK(evicted(loading) == 0 || seconds_now() - started >= 1);
	loading.below_stamp = 0;
	CHECK(evicted(loading) == 1 || seconds_now() - started >= 1);

	CHECK(evicted((CacheFilter){.database = 2}) == 0 && evicted((CacheFilter){.database = 1}) == 4);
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
	RigSearch requests[CLIENTS];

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
	test_patches();
	test_carried_request();
	test_shared_load();
	test_racing_patches();
	test_drift();
	test_added_tags();
	test_filters();
	test_odd_blocks();
	test_sharing();
	test_large_answers();
	for (int gpus = 2; placement == PLACE_GPU && gpus <= 4; gpus *= 2)
		test_spreading(gpus);
	return 0;
}
