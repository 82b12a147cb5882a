/*
 * The key belongs to no database and names this process, so no other backend can search the cache.
 * Its witness is a temporary file, which the server removes when the statement fails or the
 * backend dies; the engine then frees the cache as it would a dropped table's.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "link/retry.h"
#include "link/sweep_client.h"
#include "mirror/failure.h"
#include "mirror/temporary_cache.h"
#include "settings.h"

TemporaryCache
temporary_cache_open(Shape shape, uint32 count, ValueReader read, void *source)
{
	static uint32 serial = 0;
	TemporaryCache cache = {
		.key = {InvalidOid, MyProcPid, ++serial, shape, device_placement()},
		.stamp = 1,
		.count = count,
		.read = read,
		.source = source,
		.witness = OpenTemporaryFile(false),
	};

	/* An earlier process may have had the same number. */
	memcpy(cache.key.version, &MyStartTimestamp, sizeof MyStartTimestamp);
	/* The engine takes an empty file for a dropped one. */
	if (FileTruncate(cache.witness, 1, 0) != 0)
		ereport(ERROR, errcode_for_file_access(),
		        errmsg("could not extend file \"%s\": %m", FilePathName(cache.witness)));
	return cache;
}

void
temporary_cache_close(TemporaryCache *cache)
{
	CacheFilter request = {cache->key.database, cache->key.table};

	if (cache->loaded)
		(void) link_ask(SERVICE_ENGINE, false, OP_EVICT, &request, sizeof request);
	link_scrub(SERVICE_ENGINE);
	FileClose(cache->witness);
}

typedef struct TemporaryLoad
{
	const TemporaryCache *cache;
	PutWriter put;
} TemporaryLoad;

static void
add_block(void *argument, BlockNumber block, BlockState cached)
{
	TemporaryLoad *load = argument;
	const TemporaryCache *cache = load->cache;
	uint32 first = block * TEMPORARY_BLOCK_ROWS;
	uint32 rows = Min(TEMPORARY_BLOCK_ROWS, cache->count - first);
	char *values = put_reserve(&load->put, rows);
	PutRow added[TEMPORARY_BLOCK_ROWS];

	CHECK_FOR_INTERRUPTS();
	for (uint32 i = 0; i < rows; i++)
	{
		cache->read(cache->source, first + i, values + i * load->put.value_bytes);
		added[i].root = FirstOffsetNumber + i;
	}
	put_add(&load->put, (BlockUpdate){block, rows, {.hash = 1}}, added);
}

static Reply
load(const TemporaryCache *cache)
{
	SweepRequest request = {
		.key = cache->key,
		.flags = SWEEP_START,
		.table_blocks = ((uint64) cache->count + TEMPORARY_BLOCK_ROWS - 1) / TEMPORARY_BLOCK_ROWS,
		.role = GetUserId(),
		.table_owner = GetUserId(),
		.stamp = cache->stamp,
	};
	TemporaryLoad load = {cache};

	strlcpy(request.witnesses[0], FilePathName(cache->witness), WITNESS_PATH_BYTES);
	put_init(&load.put, sizeof request, cache->key.shape);

	Reply reply = share_sweep(request, &(Sweeper){&load.put, NULL, add_block, &load});

	put_free(&load.put);
	return reply;
}

typedef struct TemporaryCall
{
	TemporaryCache *cache;
	Operation operation;
	const void *request;
	size_t length;
} TemporaryCall;

static Reply
load_and_send(void *argument)
{
	const TemporaryCall *call = argument;
	Reply reply = call->cache->loaded ? (Reply){STATUS_SUCCESS} : load(call->cache);

	if (reply.status == STATUS_SUCCESS)
		reply = link_send(SERVICE_ENGINE, call->operation, call->request, call->length);
	if (stale_caches(call->operation, reply) > 0)
		reply = STALE_REPLY;
	call->cache->loaded = reply.status == STATUS_SUCCESS || reply.status == STATUS_TOO_LARGE;
	return reply;
}

Reply
temporary_cache_call(TemporaryCache *cache, const char *subject, Operation operation,
                     const void *request, size_t length)
{
	TemporaryCall call = {cache, operation, request, length};
	Reply reply = link_run(SERVICE_ENGINE, true, load_and_send, &call);

	if (reply.status != STATUS_SUCCESS && reply.status != STATUS_TOO_LARGE &&
	    cache->key.placement != PLACE_AUTO)
		raise_failure(subject, reply);
	return reply;
}
