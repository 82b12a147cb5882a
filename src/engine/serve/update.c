#include "engine/serve/update.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/pool.h"
#include "engine/cache/fit.h"
#include "engine/cache/load.h"
#include "engine/cache/sweep.h"
#include "engine/serve/queries.h"

/* The values that a thread encodes in about a millisecond, at worst. */
#define THREAD_SLICE_BYTES ((size_t) 256 << 10)

/* A request up to this size takes less time than a pass, and is not queued behind one. */
#define SMALL_REQUEST_BYTES ((size_t) 512 << 10)

typedef struct Update
{
	Client *client;
	Operation operation;
	union
	{
		CacheKey key;
		PatchRequest patch;
		SweepRequest sweep;
	};
	size_t length; /* of the message */
	bool is_small;
	bool begun;
	Put put; /* what is left of it */
	TAILQ_ENTRY(Update) in_queue;
} Update;

typedef enum Outcome
{
	BLOCKED,
	ADVANCED,
	ANSWERED,
} Outcome;

static TAILQ_HEAD(, Update) queue = TAILQ_HEAD_INITIALIZER(queue);

static bool
patch_applies(const PatchRequest *patch, const Cache *cache)
{
	return cache->stamp > 0 && cache->sweep.number == 0 && patch->from <= cache->stamp &&
	       cache->stamp < patch->to && memcmp(patch->tags, cache->tags, sizeof cache->tags) == 0;
}

/* Looked up for each slice, since a cache can be evicted or succeeded between two. */
static Cache *
held_cache(const Update *update)
{
	Cache *cache = cache_find(&update->key);

	if (cache && cache->updater != update)
		cache = cache->successor;
	return cache && cache->updater == update ? cache : NULL;
}

static Verdict
judge_patch(const void *context, const BlockUpdate *update)
{
	const RowMap *map = context;

	if (update->block >= map->blocks_used)
		return rows_of_update(update) > 0 || update->state.oddities ? TAKE_BLOCK : SKIP_BLOCK;
	return update->state.hash && update->state.hash == map->states[update->block].hash ? TAKE_STATE
	                                                                                   : TAKE_BLOCK;
}

static Verdict
judge_sweep(const void *context, const BlockUpdate *update)
{
	return progress_is_done(context, update->block) ? SKIP_BLOCK : TAKE_BLOCK;
}

static Status
begin_put(Update *update, Cache *cache)
{
	bool is_patch = update->operation == OP_PATCH;
	size_t at = is_patch ? sizeof(PatchRequest) : sizeof(SweepRequest);
	size_t end =
		is_patch && update->patch.next_operation ? update->patch.next_offset : update->length;

	if (!put_read(&update->put, update->client->channel.buffer + at, end - at, cache->key.shape,
	              count_tags(cache->tags)))
		return STATUS_BAD_REQUEST;
	if (is_patch)
		put_sift(&update->put, judge_patch, &cache->map);
	else
		put_sift(&update->put, judge_sweep, &cache->sweep.progress);
	if (cache->key.placement != PLACE_CPU && end > CHANNEL_KEPT_BYTES / 2)
		client_pin_buffer(update->client);
	assert(!cache->updater);
	cache->updater = update;
	update->begun = true;
	return load_prepare(cache, &update->put);
}

static Status
apply_slice(Update *update, Cache *cache)
{
	Put slice =
		put_cut(&update->put, THREAD_SLICE_BYTES * pool_threads() / update->put.value_bytes);
	Status status = load_apply(cache, &slice);

	/* Marked now, so that no older image replaces them if this client goes away. */
	for (size_t b = 0; !status && update->operation == OP_SWEEP && b < slice.blocks; b++)
		progress_mark(&cache->sweep.progress, (BlockRun){slice.updates[b].block, 1});
	return status;
}

static void
end_put(const Update *update, Cache *cache)
{
	cache->updater = NULL;
	if (update->operation == OP_SWEEP)
	{
		sweep_advance(cache, (BlockRun){update->sweep.first, update->sweep.count});
		return;
	}
	assert(patch_applies(&update->patch, cache));
	cache->stamp = update->patch.to;
	cache->table_blocks = MAX(cache->table_blocks, cache->map.blocks_used);
	fit_review(cache);
}

static void
answer_patch(const Update *update)
{
	const PatchRequest *patch = &update->patch;
	Client *client = update->client;
	Cache *cache = cache_of_version(&patch->key);

	if (cache)
		note_user(cache, patch->role);
	if (patch->next_operation == 0)
	{
		*(CacheState *) client->channel.buffer = cache_state(cache);
		client_reply(client, sizeof(CacheState));
		return;
	}

	const char *body = client->channel.buffer + patch->next_offset;
	size_t length = update->length - patch->next_offset;

	if (!handle_query(client, patch->next_operation, body, length))
		client_report(client, STATUS_BAD_REQUEST);
}

static void
answer_sweep(const Update *update)
{
	Client *client = update->client;
	Cache *swept = sweep_find(&update->sweep);
	BlockRun run = {0};

	if (swept)
	{
		run =
			progress_next(&swept->sweep.progress, MIN(update->sweep.want, MAX_BLOCKS_PER_REQUEST));
		swept->sweep.last_fed = seconds_now();
		swept->sweep.last_pid = client->pid;
	}

	size_t state_bytes = run.count * sizeof(BlockState);
	SweepReply *reply = client_reply_buffer(client, sizeof *reply + state_bytes);

	if (!reply)
		return;
	*reply =
		(SweepReply){cache_state(swept ?: cache_of_version(&update->key)), run.first, run.count};
	if (swept)
		rowmap_read_states(&swept->map, run.first, run.count, (BlockState *) (reply + 1));
	client_reply(client, sizeof *reply + state_bytes);
}

/* The cache that the update's put is for; NULL if the put is to be ignored. */
static Cache *
target_of(const Update *update)
{
	if (update->begun)
		return held_cache(update);
	if (update->operation == OP_SWEEP)
		return update->sweep.sweep ? sweep_find(&update->sweep) : NULL;

	Cache *cache = cache_of_version(&update->key);
	return cache && patch_applies(&update->patch, cache) ? cache : NULL;
}

static bool
starts_sweep(const Update *update)
{
	return update->operation == OP_SWEEP && update->sweep.sweep == 0 &&
	       update->sweep.flags & SWEEP_START;
}

/*
 * Two puts must not interleave, or the older image of a page could end up under the newer stamp.
 * For the same reason no sweep starts in the middle of a patch.
 */
static bool
is_blocked(const Update *update, const Cache *target)
{
	if (starts_sweep(update))
	{
		const Cache *cache = cache_of_version(&update->key);
		return cache && cache->updater && cache->sweep.number == 0;
	}
	return target && ((target->updater && target->updater != update) || awaits_codebook(target));
}

static Outcome
advance(Update *update)
{
	Cache *cache = target_of(update);
	Status status = STATUS_SUCCESS;

	if (is_blocked(update, cache))
		return BLOCKED;
	if (starts_sweep(update))
		status = sweep_start(&update->sweep);
	if (cache && !update->begun)
		status = begin_put(update, cache);
	if (cache && !status && awaits_codebook(cache))
		return ADVANCED;
	if (cache && !status && update->put.blocks > 0)
		status = apply_slice(update, cache);
	if (cache && !status && update->put.blocks > 0)
		return ADVANCED;
	if (cache && !status)
		end_put(update, cache);

	if (status)
		client_report(update->client, status);
	else
		(update->operation == OP_PATCH ? answer_patch : answer_sweep)(update);
	return ANSWERED;
}

void
update_drop(Client *client)
{
	Update *update = client->update;

	if (!update)
		return;

	Cache *cache = held_cache(update);

	if (cache)
		cache->updater = NULL;
	/* Its last slice may have been the sweep's last. */
	if (cache && update->operation == OP_SWEEP)
		sweep_advance(cache, (BlockRun){0});
	TAILQ_REMOVE(&queue, update, in_queue);
	client->update = NULL;
	free(update);
}

/* In order of arrival, so that each backend goes back to reading as early as it can. */
static bool
advance_first(void)
{
	for (Update *update = TAILQ_FIRST(&queue); update; update = TAILQ_NEXT(update, in_queue))
	{
		Outcome outcome = advance(update);

		if (outcome == ANSWERED)
			update_drop(update->client);
		if (outcome != BLOCKED)
			return true;
	}
	return false;
}

bool
updates_step(double deadline)
{
	if (!advance_first())
		return false;
	while (!devices_failed() && seconds_now() < deadline && advance_first())
		continue;
	return true;
}

/* Requests that came during a pass are read in any order, so the patch before it may be next. */
static bool
is_early(const Update *update)
{
	const Cache *cache = update->operation == OP_PATCH ? cache_of_version(&update->key) : NULL;

	return cache && cache->stamp < update->patch.from;
}

static bool
answer_at_once(Update *update)
{
	if (!update->is_small || is_early(update) || advance(update) != ANSWERED)
		return false;
	update_drop(update->client);
	return true;
}

static bool
answer_a_waiting_patch(void)
{
	for (Update *update = TAILQ_FIRST(&queue); update; update = TAILQ_NEXT(update, in_queue))
		if (update->operation == OP_PATCH && answer_at_once(update))
			return true;
	return false;
}

static void
admit(Update request, size_t put_end)
{
	Update *update = allocate_zeroed(1, sizeof(Update));

	*update = request;
	update->is_small = put_end <= SMALL_REQUEST_BYTES;
	update->client->update = update;
	TAILQ_INSERT_TAIL(&queue, update, in_queue);
	if (answer_at_once(update))
		while (!devices_failed() && answer_a_waiting_patch())
			continue;
}

bool
handle_patch(Client *client, const char *body, size_t length)
{
	PatchRequest patch = *(const PatchRequest *) body;
	bool carries = is_query(patch.next_operation);
	size_t put_end = carries ? patch.next_offset : length;

	if (!is_valid_key(&patch.key) || (patch.next_operation && !carries) || put_end < sizeof patch ||
	    put_end > length || (carries && put_end % sizeof(uint64_t) != 0))
		return false;
	admit((Update){client, OP_PATCH, .patch = patch, .length = length}, put_end);
	return true;
}

bool
handle_sweep(Client *client, const char *body, size_t length)
{
	SweepRequest sweep = *(const SweepRequest *) body;

	if (!is_valid_key(&sweep.key) || (sweep.flags & SWEEP_START && sweep.stamp == 0))
		return false;
	admit((Update){client, OP_SWEEP, .sweep = sweep, .length = length}, length);
	return true;
}
