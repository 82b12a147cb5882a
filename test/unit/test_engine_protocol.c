/* Sends the engine valid requests with random damage. Built with ASan and UBSan. */
#include <math.h>
#include <string.h>

#include "engine/contract.h"
#include "engine/samples.h"
#include "engine/serve/queries.h"
#include "common/service/memory.h"

#define ROUNDS 60000
#define ROWS 24
#define BLOCKS 40
#define MOST_DIMS 130
#define MOST_PROBES 12
#define BODY_BYTES 32768

static uint64_t state = 1;

static size_t
below(size_t limit)
{
	return next_random(&state) % limit;
}

static size_t
write_put(char *body, Shape shape, size_t tag_count)
{
	size_t updates_at = round_up(sizeof(PutRequest) + ROWS * value_bytes(shape), 8);
	BlockUpdate *updates = (BlockUpdate *) (body + updates_at);

	*(PutRequest *) body = (PutRequest){3, ROWS};
	fill_rows(body + sizeof(PutRequest), below(KIND_COUNT), shape, below(1000), ROWS);
	for (size_t b = 0; b < 3; b++)
		updates[b] = (BlockUpdate){
			below(BLOCKS), b == 1 ? KEEP_ROWS : ROWS / 2, {1, below(4), 0, below(8), 1}};
	for (size_t i = 0; i < ROWS; i++)
		((uint16_t *) (updates + 3))[i] = (i + 1) | (below(30) ? 0 : ROW_UNBOUNDED);
	return updates_at + 3 * sizeof(BlockUpdate) +
	       ROWS * (sizeof(uint16_t) + tag_count * sizeof(int64_t) + 1);
}

static size_t
write_query(char *body, Operation operation, CacheKey key, const CacheState *seen)
{
	static const int64_t members[] = {0, 1, -1, INT64_MIN};
	ConditionStep steps[] = {{below(STEP_AND), 0, below(2), 2 + below(3)},
	                         {below(STEP_AND), 0, 0, below(5)},
	                         {.kind = STEP_AND + below(2)}};
	Metric metric = key.shape.element == ELEMENT_HASH ? METRIC_HAMMING : METRIC_COSINE + below(4);
	static uint64_t probes[MOST_PROBES * MOST_DIMS];
	SearchedCache cache = {key, 1, {seen->tags[0]}};
	SearchMessage search = {.head = {.want = 1 + below(20),
	                                 .max_distance = 1.5,
	                                 .metric = metric,
	                                 .probe_count = 1 + below(MOST_PROBES),
	                                 .cache_count = 1,
	                                 .step_count = seen->tags[0] ? 3 : 0,
	                                 .member_count = 4},
	                        .steps = steps,
	                        .members = members,
	                        .caches = &cache,
	                        .probes = probes};

	if (operation == OP_SEARCH)
	{
		fill_rows(probes, below(KIND_COUNT), key.shape, below(99), search.head.probe_count);
		return search_message_write(&search, body);
	}
	if (operation == OP_PAIRS)
	{
		*(PairsRequest *) body = (PairsRequest){key, 1, 0.5, metric, below(BLOCKS + 5)};
		return sizeof(PairsRequest);
	}
	*(OddBlocksRequest *) body = (OddBlocksRequest){key, 1, below(8), below(BLOCKS + 5)};
	return sizeof(OddBlocksRequest);
}

static size_t
write_patch(char *body, CacheKey key, const CacheState *seen)
{
	static const Operation carried[] = {0, OP_SEARCH, OP_PAIRS, OP_ODD_BLOCKS};
	PatchRequest *patch = (PatchRequest *) body;
	size_t end = round_up(
		sizeof *patch + write_put(body + sizeof *patch, key.shape, count_tags(seen->tags)), 8);

	*patch =
		(PatchRequest){key, seen->stamp, seen->stamp + 1, {0}, carried[below(4)], end, below(3), 0};
	memcpy(patch->tags, seen->tags, sizeof patch->tags);
	return end +
	       (patch->next_operation ? write_query(body + end, patch->next_operation, key, seen) : 0);
}

static size_t
write_sweep(char *body, CacheKey key, const CacheState *seen)
{
	SweepRequest *sweep = (SweepRequest *) body;

	*sweep = rig_sweep_request(key, seen->stamp + 1, BLOCKS * BLOCK_TUPLES);
	sweep->sweep = seen->sweep;
	sweep->count = below(2) ? UINT32_MAX : below(BLOCKS);
	sweep->want = below(BLOCKS);
	sweep->flags |= below(32);
	sweep->family = below(2);
	sweep->tags[below(MAX_TAGS)] = below(5) ? 0 : below(12);
	return sizeof *sweep + write_put(body + sizeof *sweep, key.shape, count_tags(seen->tags));
}

static size_t
write_request(char *body, Operation operation, CacheKey key, const CacheState *seen)
{
	if (is_query(operation))
		return write_query(body, operation, key, seen);
	if (operation == OP_PATCH || operation == OP_SWEEP)
		return (operation == OP_PATCH ? write_patch : write_sweep)(body, key, seen);
	*(CacheFilter *) body = (CacheFilter){.database = 1, .table = below(60)};
	return sizeof(CacheFilter);
}

static size_t
damage(char *body, size_t length)
{
	static const uint32_t edges[] = {0,          1,          16000,      16001,      0x7F800000,
	                                 0x7FC00000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFE, 0xFFFFFFFF};

	while (below(3) == 0)
	{
		size_t words = length / sizeof(uint32_t);
		size_t word = below(2) ? below(MIN(words, 48)) : words - 1 - below(MIN(words, 32));
		((uint32_t *) body)[word] = below(2) ? edges[below(10)] : next_random(&state) >> below(64);
	}
	return below(20) ? length : below(BODY_BYTES);
}

int
main(void)
{
	const Shape shapes[] = {HASH_SHAPE, FLOAT_SHAPE(1), FLOAT_SHAPE(7), FLOAT_SHAPE(MOST_DIMS)};
	static const Operation operations[] = {OP_SWEEP,  OP_SWEEP,  OP_SWEEP,      OP_PATCH,
	                                       OP_SEARCH, OP_PAIRS,  OP_ODD_BLOCKS, OP_EVICT,
	                                       OP_CACHES, OP_DEVICES};
	static uint64_t body[BODY_BYTES / sizeof(uint64_t)];
	size_t outcomes[STATUS_NO_SERVICE] = {0}, searches = 0;
	CacheState seen[4] = {0};
	ServiceSettings settings = rig_settings(0);

	settings.cpu_memory_limit = 1 << 20;
	rig_start(settings);
	Channel channel = rig_connect();
	for (uint64_t round = 0; round < ROUNDS; round++)
	{
		uint32_t table = round / 10 % 4;
		CacheKey key = {1, 1 + table, 1, shapes[table], PLACE_CPU, {0}};
		Operation operation = below(30) ? operations[round % 10] : below(16);
		size_t length =
			damage((char *) body, write_request((char *) body, operation, key, &seen[table]));

		snprintf(rig_case, sizeof rig_case, "round %lu, operation %d", round, operation);
		Status status = rig_call(&channel, operation, body, length);
		CHECK(status < STATUS_FAILED);
		outcomes[status]++;
		if (operation == OP_SWEEP && status == STATUS_SUCCESS)
			seen[table] = ((SweepReply *) channel.buffer)->state;
		searches += operation == OP_SEARCH && status == STATUS_SUCCESS &&
		            ((SearchReply *) channel.buffer)->rows_scanned > 0;
	}
	CHECK(searches > ROUNDS / 100 && outcomes[STATUS_BAD_REQUEST] > ROUNDS / 100);

	CacheFilter everything = {.database = 1};
	CHECK(rig_call(&channel, OP_EVICT, &everything, sizeof everything) == STATUS_SUCCESS);

	Table table = {{1, 99, 1, FLOAT_SHAPE(7), PLACE_CPU, {0}},
	               1,
	               make_rows(KIND_ISOTROPIC, FLOAT_SHAPE(7), 0, 500),
	               500};
	CHECK(rig_load(&channel, table.key, 1, table.values, table.rows) == STATUS_SUCCESS);
	check_search(&channel, &table, request_for(&table, METRIC_L2, 5, 3, INFINITY), table.values);
	free(table.values);
	channel_close(&channel);
	rig_stop();
	return 0;
}
