/*
 * The key belongs to no database and names this process, so no other backend can search the cache.
 * Its witness is a temporary file, which the server removes when the statement fails or the
 * backend dies; the engine then frees the cache as it would a dropped table's.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "identify/scratch.h"
#include "settings.h"

#define STAMP 1
#define PUT_BYTES (4 << 20)

/* The cache can be evicted, or the engine lost, between two requests. */
#define MAX_LOADS 3

Scratch
scratch_open(const Spool *spool, const uint32 *members, uint32 count)
{
	static uint32 serial = 0;
	Scratch scratch = {
		.spool = spool,
		.members = members,
		.count = count,
		.key = {InvalidOid, MyProcPid, ++serial, spool->target->spec.shape, device_placement()},
		.witness = OpenTemporaryFile(false),
	};
	char not_empty = 1;

	/* An earlier process may have had the same number. */
	memcpy(scratch.key.version, &MyStartTimestamp, sizeof MyStartTimestamp);
	write_temporary(scratch.witness, &not_empty, 1, 0);
	return scratch;
}

static Reply
call(Operation operation, const void *request, size_t length)
{
	memcpy(link_buffer(SERVICE_ENGINE, length), request, length);
	return link_call(SERVICE_ENGINE, operation, length);
}

void
scratch_close(Scratch *scratch)
{
	EvictRequest request = {scratch->key.database, scratch->key.table};

	if (scratch->loaded && link_connect(SERVICE_ENGINE, false))
		(void) call(OP_EVICT, &request, sizeof request);
	link_scrub(SERVICE_ENGINE);
	FileClose(scratch->witness);
}

static uint32
blocks_for(uint32 rows)
{
	return (rows + SCRATCH_BLOCK_ROWS - 1) / SCRATCH_BLOCK_ROWS;
}

static Reply
put_rows(const Scratch *scratch, uint32 first, uint32 count)
{
	PutRequest put = {blocks_for(count), count};
	size_t value_length = value_bytes(scratch->spool->target->spec.shape);
	size_t updates_at = TYPEALIGN(8, sizeof put + count * value_length);
	size_t offsets_at = updates_at + put.blocks * sizeof(BlockUpdate);
	size_t length = offsets_at + count * sizeof(uint16);
	char *body = link_buffer(SERVICE_ENGINE, length);
	BlockUpdate *updates = (BlockUpdate *) (body + updates_at);
	uint16 *offsets = (uint16 *) (body + offsets_at);

	memcpy(body, &put, sizeof put);
	for (uint32 i = 0; i < put.blocks; i++)
		updates[i] = (BlockUpdate){.block = first / SCRATCH_BLOCK_ROWS + i,
		                           .rows = Min(SCRATCH_BLOCK_ROWS, count - i * SCRATCH_BLOCK_ROWS),
		                           .state = {STAMP, STAMP}};
	for (uint32 i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		spool_value(scratch->spool, scratch->members[first + i],
		            body + sizeof put + i * value_length);
		offsets[i] = FirstOffsetNumber + i % SCRATCH_BLOCK_ROWS;
	}
	return link_call(SERVICE_ENGINE, OP_PUT, length);
}

static Reply
lease_and_put(const Scratch *scratch)
{
	LeaseRequest lease = {scratch->key, STAMP, blocks_for(scratch->count)};
	CommitRequest commit = {STAMP, lease.table_blocks};
	uint32 step =
		TYPEALIGN(SCRATCH_BLOCK_ROWS, PUT_BYTES / value_bytes(scratch->spool->target->spec.shape));

	strlcpy(lease.witnesses[0], FilePathName(scratch->witness), WITNESS_PATH_BYTES);

	Reply reply = call(OP_LEASE, &lease, sizeof lease);

	if (reply.status != STATUS_SUCCESS || !((const LeaseReply *) reply.body)->granted)
		return reply;
	for (uint32 first = 0; first < scratch->count && reply.status == STATUS_SUCCESS; first += step)
		reply = put_rows(scratch, first, Min(step, scratch->count - first));
	return reply.status == STATUS_SUCCESS ? call(OP_COMMIT, &commit, sizeof commit) : reply;
}

static Reply
load(Scratch *scratch)
{
	Reply reply;

	PG_TRY();
	{
		reply = lease_and_put(scratch);
	}
	PG_CATCH();
	{
		link_disconnect(SERVICE_ENGINE);
		PG_RE_THROW();
	}
	PG_END_TRY();
	scratch->loaded = reply.status == STATUS_SUCCESS;
	return reply;
}

static Reply
try_pairs(Scratch *scratch, const PairsRequest *request)
{
	if (!link_connect(SERVICE_ENGINE, true))
	{
		const char *reason = link_failure(SERVICE_ENGINE);

		return (Reply){STATUS_NO_SERVICE, reason, strlen(reason)};
	}

	Reply reply = scratch->loaded ? (Reply){STATUS_SUCCESS} : load(scratch);

	if (reply.status == STATUS_SUCCESS)
		reply = call(OP_PAIRS, request, sizeof *request);
	if (reply.status != STATUS_SUCCESS && reply.status != STATUS_TOO_LARGE)
	{
		reply.body = pnstrdup(reply.body, reply.length);
		reply.length = strlen(reply.body);
		scratch->loaded = false;
		link_disconnect(SERVICE_ENGINE);
	}
	return reply;
}

Reply
scratch_pairs(Scratch *scratch, Metric metric, double max_distance, uint32 block)
{
	PairsRequest request = {scratch->key, STAMP, max_distance, metric, block};
	Reply reply;
	int loads = 0;

	do
		reply = try_pairs(scratch, &request);
	while (++loads < MAX_LOADS && (reply.status == STATUS_STALE || reply.status == STATUS_FAILED ||
	                               reply.status == STATUS_NO_SERVICE));
	if (reply.status != STATUS_SUCCESS && reply.status != STATUS_TOO_LARGE &&
	    scratch->key.placement != PLACE_AUTO)
		raise_engine_failure(scratch->spool->target->spec.relation, reply);
	return reply;
}
