#include "engine/serve/lease.h"

#include "engine/cache/fit.h"
#include "engine/base/background.h"
#include "engine/base/pool.h"

static TAILQ_HEAD(, Client) waiting = TAILQ_HEAD_INITIALIZER(waiting);

void
lease_end(Client *client)
{
	if (client->waiting)
		TAILQ_REMOVE(&waiting, client, among_waiting);
	if (client->leased)
		client->leased->lease = NULL;
	client->waiting = false;
	client->leased = NULL;
}

void
lease_ask(Client *client, const LeaseRequest *request)
{
	lease_end(client);
	if (devices_for(request->key.placement).count == 0)
	{
		client_report(client, STATUS_NO_DEVICE);
		return;
	}
	client->wanted = *request;
	client->waiting = true;
	TAILQ_INSERT_TAIL(&waiting, client, among_waiting);
}

static void
describe(Client *client, const Cache *cache)
{
	size_t notes_length = client->leased ? cache->notes_length : 0;
	LeaseReply *reply = client_reply_buffer(client, sizeof *reply + notes_length);

	if (!reply)
	{
		lease_end(client);
		return;
	}
	*reply = (LeaseReply){cache->stamp, client->leased != NULL, cache->committed_blocks};
	if (notes_length > 0)
		memcpy(reply + 1, cache->notes, notes_length);
	client_reply(client, sizeof *reply + notes_length);
}

static void
grant(Client *client, Cache *cache)
{
	const LeaseRequest *request = &client->wanted;

	if (cache && !cache_of_version(&request->key))
	{
		cache_free(cache);
		cache = NULL;
	}
	cache = cache ? cache : cache_create(&request->key, (TagId[MAX_TAGS]){0});
	cache->last_used = seconds_now();
	cache->rights.idle_since = INFINITY;
	cache->table_blocks = request->table_blocks;
	for (size_t w = 0; w < 2; w++)
		memcpy(cache->witnesses[w], request->witnesses[w], WITNESS_PATH_BYTES - 1);
	cache->lease = &client->leased;
	client->leased = cache;
	describe(client, cache);
}

void
leases_grant(void)
{
	for (Client *client = TAILQ_FIRST(&waiting), *next; client; client = next)
	{
		Cache *fresh = cache_fresh(&client->wanted.key, client->wanted.stamp);
		Cache *cache = cache_find(&client->wanted.key);

		next = TAILQ_NEXT(client, among_waiting);
		if (!fresh && cache && cache->lease)
			continue;
		lease_end(client);
		if (fresh)
			describe(client, fresh);
		else
			grant(client, cache);
	}
}

void
lease_read_blocks(Client *client, BlocksRequest request)
{
	const RowMap *map = &client->leased->map;
	size_t known = MIN(map->blocks_used - MIN(request.first, map->blocks_used), request.count);
	BlockState *states = client_reply_buffer(client, request.count * sizeof(BlockState));

	if (!states)
	{
		lease_end(client);
		return;
	}
	if (known > 0)
		memcpy(states, map->states + request.first, known * sizeof(BlockState));
	memset(states + known, 0, (request.count - known) * sizeof(BlockState));
	client_reply(client, request.count * sizeof(BlockState));
}

void
lease_put(Client *client, const Put *put)
{
	Status status = load_prepare(client->leased, put);

	background_finish_all();
	status = status ? status : load_apply(client->leased, put);

	if (status != STATUS_SUCCESS)
		lease_end(client);
	client_report(client, status);
}

void
lease_commit(Client *client, CommitRequest request, const void *notes, size_t length)
{
	Cache *cache = client->leased;
	Status status = STATUS_SUCCESS;

	while (!status && cache->map.blocks_used > request.blocks)
		status = load_apply(cache,
		                    &(Put){.blocks = 1,
		                           .tag_count = count_tags(cache->tags),
		                           .updates = &(BlockUpdate){.block = cache->map.blocks_used - 1}});

	if (status == STATUS_SUCCESS)
	{
		cache->stamp = MAX(cache->stamp, request.stamp);
		cache->table_blocks = cache->committed_blocks = request.blocks;
		cache->notes = memcpy(reallocate(cache->notes, length, 1), notes, length);
		cache->notes_length = length;
		fit_review(cache);
	}
	lease_end(client);
	client_report(client, status);
}
