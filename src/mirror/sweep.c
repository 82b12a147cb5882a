#include "postgres.h"

#include "access/relation.h"
#include "catalog/partition.h"
#include "catalog/pg_attribute.h"
#include "miscadmin.h"
#include "utils/rel.h"

#include "catalog.h"
#include "common/host_limits.h"
#include "heap/page.h"
#include "link/sweep_client.h"
#include "link/worker.h"
#include "mirror/changes.h"
#include "mirror/compat.h"
#include "mirror/loader.h"
#include "mirror/statistics.h"
#include "mirror/sweep.h"

/* Starting a worker takes about as long as reading a tenth of this. */
#define PAGES_FOR_A_WORKER 8192

/* The engine's worker, upkeep and the logical replication launcher need theirs. */
#define RESERVED_WORKER_SLOTS 3

typedef struct TableSweep
{
	Loader loader;
	SweepPart part;
	bool began_load;
} TableSweep;

bool
sweep_in_background(SweepOrder order)
{
	BackgroundWorker worker = describe_worker("facevec loader", "facevec_loader_main", true);

	StaticAssertStmt(sizeof order <= BGW_EXTRALEN, "an order must fit bgw_extra");
	memcpy(worker.bgw_extra, &order, sizeof order);
	return RegisterDynamicBackgroundWorker(&worker, NULL);
}

void
watch_catalog(void)
{
	Relation columns = relation_open(AttributeRelationId, AccessShareLock);

	(void) changes_watch(columns);
	relation_close(columns, AccessShareLock);
}

static uint64
pages_with_toast(Relation table)
{
	uint64 pages = RelationGetNumberOfBlocks(table);

	if (OidIsValid(table->rd_rel->reltoastrelid))
	{
		Relation chunks = relation_open(table->rd_rel->reltoastrelid, AccessShareLock);

		pages += RelationGetNumberOfBlocks(chunks);
		relation_close(chunks, AccessShareLock);
	}
	return pages;
}

static void
call_workers(const Mirror *mirror)
{
	int slots = Min(max_parallel_workers, max_worker_processes - RESERVED_WORKER_SLOTS);
	int64 count = Min((int64) pages_with_toast(mirror->table) / PAGES_FOR_A_WORKER, slots);
	int cores = count > 0 ? host_limits().cores : 1;

	for (count = Min(count, cores - 1); count > 0; count--)
		if (!sweep_in_background((SweepOrder){mirror->key, ONLY_JOIN}))
			break;
}

static bool
joined(void *argument, const SweepReply *reply)
{
	TableSweep *sweep = argument;

	if (!loader_use_tags(&sweep->loader, &reply->state))
		return false;
	/* Whoever gets the first block has begun the sweep. */
	if (reply->first == 0 && sweep->part != ONLY_JOIN)
	{
		sweep->began_load = reply->state.stamp == 0;
		call_workers(sweep->loader.mirror);
	}
	return true;
}

static void
add_block(void *argument, BlockNumber block, BlockState cached)
{
	loader_add(&((TableSweep *) argument)->loader, block, cached);
}

static uint32
flags_for(const Mirror *mirror, SweepPart part)
{
	uint32 flags = part == ONLY_JOIN ? 0 : SWEEP_START | (part == REBUILD ? SWEEP_REBUILD : 0);

	if (mirror->purpose == PURPOSE_UPKEEP)
		return flags | SWEEP_UPKEEP;
	return flags | (mirror->purpose == PURPOSE_INSISTS ? SWEEP_INSISTS : 0) |
	       (superuser() ? SWEEP_SUPERUSER : 0);
}

static SweepRequest
request_for(const Mirror *mirror, SweepPart part)
{
	Relation table = mirror->table;
	Relation witness = relation_open(extension_witness(), AccessShareLock);
	SweepRequest request = {
		.key = mirror->key,
		.flags = flags_for(mirror, part),
		.role = mirror->purpose == PURPOSE_UPKEEP ? InvalidOid : GetUserId(),
		.table_owner = table->rd_rel->relowner,
		.stamp = changes_watch(table).stamp,
	};
	List *ancestors =
		table->rd_rel->relispartition ? get_partition_ancestors(RelationGetRelid(table)) : NIL;

	/* Read after the stamp, so that it covers every block that was changed before it. */
	request.table_blocks = RelationGetNumberOfBlocks(table);
	request.family = ancestors ? llast_oid(ancestors) : InvalidOid;
	memcpy(request.tags, mirror->tags, sizeof request.tags);
	strlcpy(request.witnesses[0], relation_file(table), WITNESS_PATH_BYTES);
	strlcpy(request.witnesses[1], relation_file(witness), WITNESS_PATH_BYTES);
	relation_close(witness, AccessShareLock);
	return request;
}

/* A sweep may have read a page before a removal that the cache it replaces has already heard of. */
static void
erase_again(const Mirror *mirror, uint64 swept_stamp)
{
	Watch *watch = changes_lock(key_storage(&mirror->key));

	if (!watch)
		return;
	if (watch->last_removal > swept_stamp)
	{
		watch->upkeep_due = watch->stamp;
		watch->erased = 0;
		watch->erased_vacuum = 0;
	}
	changes_unlock(watch);
}

Reply
sweep_table(Mirror *mirror, SweepPart part)
{
	const CacheKey *key = &mirror->key;
	uint64 pages_before = mirror->pages_refreshed;
	TableSweep sweep = {.part = part};

	loader_begin(&sweep.loader, mirror, sizeof(SweepRequest));
	watch_catalog();

	SweepRequest request = request_for(mirror, part);

	sweep.loader.strategy = scan_strategy(request.table_blocks);

	Reply reply = share_sweep(request, &(Sweeper){&sweep.loader.put, joined, add_block, &sweep});

	loader_end(&sweep.loader);
	if (reply.status != STATUS_SUCCESS)
		return reply;
	erase_again(mirror, ((const SweepReply *) reply.body)->state.stamp);
	if (sweep.began_load)
	{
		/* The pages that its workers sent count too. */
		mirror->pages_refreshed = pages_before + request.table_blocks;
		statistics_count_refresh(key_column(key), 1, 0);
	}
	return reply;
}
