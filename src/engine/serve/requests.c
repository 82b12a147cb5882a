#include "engine/serve/requests.h"

#include "engine/base/working.h"
#include "engine/cache/history.h"
#include "engine/cache/rebuild.h"
#include "engine/serve/lease.h"
#include "engine/serve/queries.h"
#include "engine/serve/update.h"

/* A handler returns false for a malformed request. The body is at least its fixed part. */
typedef struct Handler
{
	size_t fixed_bytes;
	bool needs_lease;
	bool (*handle)(Client *client, const char *body, size_t length);
} Handler;

static bool
handle_lease(Client *client, const char *body, size_t length)
{
	const LeaseRequest *request = (const LeaseRequest *) body;

	if (length != sizeof *request || !is_valid_key(&request->key))
		return false;
	lease_ask(client, request);
	return true;
}

static bool
handle_blocks(Client *client, const char *body, size_t length)
{
	const BlocksRequest *request = (const BlocksRequest *) body;

	if (length != sizeof *request || request->count > MAX_BLOCKS_PER_REQUEST)
		return false;
	lease_read_blocks(client, *request);
	return true;
}

static bool
handle_put(Client *client, const char *body, size_t length)
{
	Put put;

	if (!put_read(&put, (char *) body, length, client->leased->key.shape,
	              count_tags(client->leased->tags)))
		return false;
	lease_put(client, &put);
	return true;
}

static bool
handle_commit(Client *client, const char *body, size_t length)
{
	const CommitRequest *request = (const CommitRequest *) body;

	if (length - sizeof *request > MAX_NOTES_BYTES)
		return false;
	lease_commit(client, *request, request + 1, length - sizeof *request);
	return true;
}

static bool
is_chosen(const CacheFilter *filter, const Cache *cache)
{
	return filter_matches(filter, &cache->key) &&
	       (!filter->below_stamp || cache->stamp < filter->below_stamp);
}

static bool
handle_caches(Client *client, const char *body, size_t length)
{
	if (length != 0 && length != sizeof(CacheFilter))
		return false;

	CacheFilter filter = length ? *(const CacheFilter *) body : (CacheFilter){0};
	CacheList all = all_caches();
	CacheInfo *infos = client_reply_buffer(client, all.count * sizeof *infos);
	size_t count = 0;

	for (size_t i = 0; infos && i < all.count; i++)
		if (length == 0 || is_chosen(&filter, all.items[i]))
		{
			infos[count] = cache_info(all.items[i]);
			infos[count++].wants_rebuild = wants_rebuild(all.items[i]);
		}
	if (infos)
		client_reply(client, count * sizeof *infos);
	return true;
}

static bool
handle_devices(Client *client, const char *body, size_t length)
{
	DeviceList all = devices_for(PLACE_AUTO);
	DeviceInfo *infos = client_reply_buffer(client, all.count * sizeof *infos);

	(void) body, (void) length;
	for (size_t i = 0; infos && i < all.count; i++)
	{
		infos[i] = all.items[i].info;
		infos[i].working_bytes = infos[i].is_gpu ? 0 : working_bytes();
	}
	if (infos)
		client_reply(client, all.count * sizeof *infos);
	return true;
}

static bool
handle_evict(Client *client, const char *body, size_t length)
{
	CacheFilter filter = *(const CacheFilter *) body;
	CacheList all = all_caches();
	uint64_t freed = 0;

	if (length != sizeof filter)
		return false;
	for (size_t i = all.count; i-- > 0;)
	{
		Cache *cache = all.items[i];

		if (is_chosen(&filter, cache))
		{
			cache_free(cache);
			freed++;
		}
		else if (cache->successor && filter_matches(&filter, &cache->key) &&
		         cache->successor->sweep.stamp < filter.below_stamp)
			cache_free(cache->successor);
	}
	if (!filter.below_stamp)
		history_forget_matching(&filter);
	memcpy(client->channel.buffer, &freed, sizeof freed);
	client_reply(client, sizeof freed);
	return true;
}

static const Handler handlers[] = {
	[OP_LEASE] = {sizeof(LeaseRequest), false, handle_lease},
	[OP_BLOCKS] = {sizeof(BlocksRequest), true, handle_blocks},
	[OP_PUT] = {sizeof(PutRequest), true, handle_put},
	[OP_COMMIT] = {sizeof(CommitRequest), true, handle_commit},
	[OP_CACHES] = {0, false, handle_caches},
	[OP_DEVICES] = {0, false, handle_devices},
	[OP_EVICT] = {sizeof(CacheFilter), false, handle_evict},
	[OP_PATCH] = {sizeof(PatchRequest), false, handle_patch},
	[OP_SWEEP] = {sizeof(SweepRequest), false, handle_sweep},
};

void
handle_request(Client *client, const Message *message)
{
	bool known = message->code >= OP_LEASE && message->code < sizeof handlers / sizeof *handlers;
	const Handler *handler = known ? &handlers[message->code] : NULL;

	const char *body = client->channel.buffer;
	bool valid = true;

	if (is_query(message->code))
		valid = handle_query(client, message->code, body, message->length);
	else if (handler && handler->needs_lease && !client->leased)
		client_report(client, STATUS_STALE);
	else
		valid = handler && message->length >= handler->fixed_bytes &&
		        handler->handle(client, body, message->length);
	if (!valid)
		client_report(client, STATUS_BAD_REQUEST);
}
