/* Sends the engine valid requests with random damage. Built with ASan and UBSan. */
#include <math.h>
#include <string.h>

#include "engine/contract.h"
#include "engine/samples.h"
#include "engine/codec/codec.h"
#include "common/service/memory.h"

#define ROUNDS 60000
#define ROWS 24
#define BODY_BYTES 16384

static uint64_t state = 1;

static size_t
below(size_t limit)
{
	return next_random(&state) % limit;
}

static size_t
write_put(char *body, Shape shape)
{
	size_t updates_at = round_up(sizeof(PutRequest) + ROWS * value_bytes(shape), 8);
	BlockUpdate *updates = (BlockUpdate *) (body + updates_at);

	*(PutRequest *) body = (PutRequest){3, ROWS};
	fill_rows(body + sizeof(PutRequest), below(KIND_COUNT), shape, below(1000), ROWS);
	updates[0] = (BlockUpdate){below(40), ROWS / 2, {1, 1, 0}};
	updates[1] = (BlockUpdate){below(40), KEEP_ROWS, {1, 1, 0}};
	updates[2] = (BlockUpdate){below(40), ROWS / 2, {1, 1, 0}};
	for (size_t i = 0; i < ROWS; i++)
		((uint16_t *) (updates + 3))[i] = (i + 1) | (below(30) ? 0 : ROW_UNBOUNDED);
	return updates_at + 3 * sizeof(BlockUpdate) + ROWS * sizeof(uint16_t);
}

static size_t
write_request(char *body, Operation operation, CacheKey key, uint64_t stamp)
{
	Metric metric = key.shape.element == ELEMENT_HASH ? METRIC_HAMMING : METRIC_COSINE + below(4);
	uint32_t probes = 1 + below(12);

	switch (operation)
	{
		case OP_LEASE:
			*(LeaseRequest *) body = (LeaseRequest){.key = key, .stamp = stamp, .table_blocks = 40};
			return sizeof(LeaseRequest);
		case OP_BLOCKS:
			*(BlocksRequest *) body = (BlocksRequest){below(50), below(50)};
			return sizeof(BlocksRequest);
		case OP_PUT:
			return write_put(body, key.shape);
		case OP_COMMIT:
			*(CommitRequest *) body = (CommitRequest){stamp, 30 + below(20), 0};
			return sizeof(CommitRequest) + below(100);
		case OP_SEARCH:
			*(SearchRequest *) body = (SearchRequest){key, 1, 1 + below(20), 1.5, metric, probes};
			fill_rows(body + sizeof(SearchRequest), below(KIND_COUNT), key.shape, below(99),
			          probes);
			return sizeof(SearchRequest) + probes * value_bytes(key.shape);
		case OP_PAIRS:
			*(PairsRequest *) body = (PairsRequest){key, 1, 0.5, metric, below(45)};
			return sizeof(PairsRequest);
		default:
			*(EvictRequest *) body = (EvictRequest){.database = 1, .table = below(60)};
			return sizeof(EvictRequest);
	}
}

static size_t
damage(char *body, size_t length)
{
	static const uint32_t edges[] = {0,          1,          16000,      16001,      0x7F800000,
	                                 0x7FC00000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFE, 0xFFFFFFFF};

	while (below(3) == 0)
	{
		size_t words = length / sizeof(uint32_t);
		size_t word = below(2) ? below(MIN(words, 20)) : words - 1 - below(MIN(words, 32));
		((uint32_t *) body)[word] = below(2) ? edges[below(10)] : next_random(&state) >> below(64);
	}
	return below(20) ? length : below(BODY_BYTES);
}

int
main(void)
{
	const Shape shapes[] = {HASH_SHAPE, FLOAT_SHAPE(1), FLOAT_SHAPE(7), FLOAT_SHAPE(130)};
	static const Operation operations[] = {OP_LEASE,  OP_BLOCKS, OP_PUT,   OP_PUT,    OP_COMMIT,
	                                       OP_SEARCH, OP_PAIRS,  OP_EVICT, OP_CACHES, OP_DEVICES};
	static uint64_t body[BODY_BYTES / sizeof(uint64_t)];
	size_t outcomes[STATUS_NO_SERVICE] = {0}, searches = 0;
	ServiceSettings settings = rig_settings(0);

	settings.cpu_memory_limit = 1 << 20;
	rig_start(settings);
	Channel channel = rig_connect();
	for (uint64_t round = 0; round < ROUNDS; round++)
	{
		uint32_t table = round / 10 % 4;
		CacheKey key = {1, 1 + table, 1, shapes[table], PLACE_CPU, {0}};
		Operation operation = below(30) ? operations[round % 10] : below(12);
		size_t length = damage((char *) body, write_request((char *) body, operation, key, round));

		snprintf(rig_case, sizeof rig_case, "round %lu, operation %d", round, operation);
		Status status = rig_call(&channel, operation, body, length);
		CHECK(status < STATUS_FAILED);
		outcomes[status]++;
		searches += operation == OP_SEARCH && status == STATUS_SUCCESS;
	}
	CHECK(searches > ROUNDS / 100 && outcomes[STATUS_BAD_REQUEST] > ROUNDS / 100);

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
