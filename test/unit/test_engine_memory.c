/* Who gets memory when it is short. Usage: [cpu|gpu] */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/service/memory.h"
#include "engine/contract.h"
#include "engine/samples.h"

#define SHAPE FLOAT_SHAPE(64)

/* So many rows take about a megabyte without their spare planes. */
#define ROWS 10000
#define MOST_ROWS (8 * ROWS)

enum
{
	OWNER = 1,
	APP,
	WEB
};

static Placement placement;
static Channel channel;
static void *values;

/* Room for so many tables of ROWS, and half of one more. */
static void
begin(const char *name, int tables)
{
	ServiceSettings settings = rig_settings(placement == PLACE_GPU);

	snprintf(rig_case, sizeof rig_case, "%s", name);
	if (placement == PLACE_GPU)
		settings.gpu_memory_limit = (2 * tables + 1) * ROWS * 84 / 2;
	else
		settings.cpu_memory_limit = (2 * tables + 1) * ROWS * 100 / 2 * 8 / 7;
	rig_start(settings);
	channel = rig_connect();
}

static void
end(void)
{
	channel_close(&channel);
	rig_stop();
}

static CacheKey
key_of(uint32_t table)
{
	return (CacheKey){1, table, 1, SHAPE, placement, {0}};
}

static SweepRequest
request_by(uint32_t role, uint32_t owner, CacheKey key, size_t rows)
{
	SweepRequest request = rig_sweep_request(key, 1, rows);

	request.role = role;
	request.table_owner = owner;
	return request;
}

static Status
load_with(SweepRequest request, uint32_t flags)
{
	request.flags |= flags;
	return rig_sweep_all(
		&channel, request,
		(RigRows){.count = (size_t) request.table_blocks * BLOCK_TUPLES, .values = values});
}

static Status
load(uint32_t table, size_t rows)
{
	return load_with(request_by(OWNER, OWNER, key_of(table), rows), 0);
}

static void
search(uint32_t number)
{
	Table table = {key_of(number), 1, values, rig_cache(&channel, number).rows};

	CHECK(table.rows > 0);
	check_search(&channel, &table, request_for(&table, METRIC_L2, 2, 10, INFINITY), values);
}

static bool
is_cached(uint32_t table)
{
	return rig_cache(&channel, table).state.stamp > 0;
}

static bool
is_refused_at_once(uint32_t table, size_t rows)
{
	return rig_sweep(&channel, rig_sweep_request(key_of(table), 1, rows), (RigRows){0}) ==
	       STATUS_NO_MEMORY;
}

static void
evict(uint32_t table)
{
	CacheFilter filter = {.database = 1, .table = table};
	CHECK(rig_call(&channel, OP_EVICT, &filter, sizeof filter) == STATUS_SUCCESS);
}

static void
test_order(void)
{
	begin("spare planes go first, then the idlest cache", 3);
	CHECK(load(1, ROWS / 2) == STATUS_SUCCESS && rig_cache(&channel, 1).spare_bytes > 0);
	CHECK(load(2, ROWS) == STATUS_SUCCESS && load(3, ROWS) == STATUS_SUCCESS);
	CHECK(load(4, ROWS * 8 / 10) == STATUS_SUCCESS);
	CHECK(rig_cache(&channel, 1).spare_bytes == 0 && is_cached(2));
	search(1);
	CHECK(load(5, ROWS) == STATUS_SUCCESS && !is_cached(2) && is_cached(3));

	CHECK(load(6, MOST_ROWS) == STATUS_NO_MEMORY && is_refused_at_once(6, MOST_ROWS));
	search(1);
	search(3);
	if (placement == PLACE_GPU)
	{
		Table huge = {key_of(7), 1, values, MOST_ROWS};

		huge.key.placement = PLACE_AUTO;
		CHECK(rig_load(&channel, huge.key, 1, values, huge.rows) == STATUS_SUCCESS);
		CacheInfo info = rig_cache(&channel, 7);
		CHECK(info.gpu_rows > 0 && info.gpu_rows < info.rows);
		check_search(&channel, &huge, request_for(&huge, METRIC_L2, 20, 10, INFINITY), values);
	}
	end();
}

static void
test_others_caches_stay(void)
{
	CacheKey temporary = key_of(20), other_length = key_of(1), other_place = key_of(1);
	PatchRequest visit = {.key = key_of(2), .role = WEB};

	begin("a role cannot displace what others use", 3);
	CHECK(load_with(request_by(WEB, OWNER, key_of(1), ROWS), 0) == STATUS_SUCCESS);
	CHECK(load_with(request_by(APP, OWNER, key_of(2), ROWS), 0) == STATUS_SUCCESS);
	CHECK(rig_patch(&channel, visit, (RigRows){0}) == STATUS_SUCCESS);

	temporary.database = 0;
	CHECK(load_with(request_by(APP, APP, temporary, 2 * ROWS), SWEEP_INSISTS) == STATUS_NO_MEMORY);
	CHECK(load_with(request_by(OWNER, OWNER, temporary, 2 * ROWS),
	                SWEEP_INSISTS | SWEEP_SUPERUSER) == STATUS_NO_MEMORY);
	other_place.placement = PLACE_AUTO;
	CHECK(load_with(request_by(APP, OWNER, other_place, ROWS), SWEEP_INSISTS) == STATUS_SUCCESS);
	for (other_length.shape.dims = 50; other_length.shape.dims < 64; other_length.shape.dims++)
		CHECK(load_with(request_by(APP, OWNER, other_length, ROWS), SWEEP_INSISTS) ==
		      STATUS_SUCCESS);
	for (uint32_t own = 10; own < 20; own++)
		CHECK(load_with(request_by(APP, APP, key_of(own), own % 2 ? ROWS : 2 * ROWS),
		                SWEEP_INSISTS) == (own % 2 ? STATUS_SUCCESS : STATUS_NO_MEMORY));

	/* Nor by growing a table of its own. */
	CHECK(rig_patch(&channel, (PatchRequest){.key = key_of(19), .from = 1, .to = 2},
	                (RigRows){.first = ROWS, .count = ROWS, .values = values}) == STATUS_NO_MEMORY);
	for (uint32_t table = 1; table <= 2; table++)
	{
		Table kept = {key_of(table), 1, values, ROWS};
		check_search(&channel, &kept, request_for(&kept, METRIC_L2, 1, 1, INFINITY), values);
	}

	CHECK(load_with(request_by(APP, APP, key_of(30), 3 * ROWS), SWEEP_SUPERUSER) == STATUS_SUCCESS);
	CHECK(!is_cached(2));
	end();
}

static void
test_room_to_grow(void)
{
	begin("a cache can grow after another role has filled the memory", 2);
	CHECK(load(1, ROWS) == STATUS_SUCCESS);
	for (uint32_t own = 10; own < 40; own++)
		(void) load_with(request_by(own, own, key_of(own), 1024), 0);
	CHECK(is_cached(10) && !is_cached(39));
	CHECK(rig_patch(&channel, (PatchRequest){.key = key_of(1), .from = 1, .to = 2},
	                (RigRows){.first = ROWS,
	                          .count = 1000,
	                          .values = (float *) values + (size_t) ROWS * SHAPE.dims}) ==
	      STATUS_SUCCESS);
	search(1);
	end();
}

static void
test_no_thrashing(void)
{
	begin("tables that do not both fit do not take turns", 1);
	CHECK(load(1, ROWS) == STATUS_SUCCESS && load(2, ROWS) == STATUS_SUCCESS && !is_cached(1));
	for (int turn = 0; turn < 40; turn++)
	{
		CHECK(is_refused_at_once(1, ROWS));
		if (turn % 4 == 0)
			search(2);
	}

	/* Once the other has fallen idle, the table that is asked for comes back. */
	for (int asks = 0; load(1, ROWS) == STATUS_NO_MEMORY; asks++)
		CHECK(asks < 100 && usleep(100000) == 0);
	search(1);
	CHECK(load_with(request_by(OWNER, OWNER, key_of(2), ROWS), SWEEP_INSISTS) == STATUS_SUCCESS);
	end();
}

static void
test_spare_planes_return(void)
{
	begin("spare planes come back when there is room again", 6);
	CHECK(load(1, ROWS) == STATUS_SUCCESS && load(2, 53 * ROWS / 10) == STATUS_SUCCESS);
	CHECK(rig_cache(&channel, 1).spare_bytes == 0 && !rig_cache(&channel, 1).wants_rebuild);
	evict(2);
	CHECK(rig_cache(&channel, 1).wants_rebuild);
	CHECK(load_with(request_by(0, OWNER, key_of(1), ROWS), SWEEP_REBUILD | SWEEP_UPKEEP) ==
	      STATUS_SUCCESS);
	CHECK(rig_cache(&channel, 1).spare_bytes > 0);
	search(1);
	CHECK(load_with(request_by(0, OWNER, key_of(2), ROWS), SWEEP_UPKEEP) == STATUS_SUCCESS &&
	      !is_cached(2));
	end();
}

static void
test_tags_without_room(void)
{
	SweepRequest request = request_by(APP, OWNER, key_of(1), ROWS);

	begin("only a cache's own user may empty it for a tag", 1);
	CHECK(load(1, ROWS) == STATUS_SUCCESS);
	request.tags[0] = 5;
	CHECK(rig_sweep(&channel, request, (RigRows){0}) == STATUS_NO_MEMORY && is_cached(1));
	request.role = OWNER;
	CHECK(rig_sweep(&channel, request, (RigRows){0}) == STATUS_SUCCESS);
	CHECK(!is_cached(1) && rig_cache(&channel, 1).state.tags[0] == 5);
	end();
}

int
main(int argc, char **argv)
{
	placement = argc > 1 && strcmp(argv[1], "gpu") == 0 ? PLACE_GPU : PLACE_CPU;
	values = make_rows(KIND_ISOTROPIC, SHAPE, 0, MOST_ROWS);
	test_order();
	test_others_caches_stay();
	if (placement == PLACE_CPU)
		test_room_to_grow();
	test_no_thrashing();
	test_spare_planes_return();
	test_tags_without_room();
	free(values);
	return 0;
}
