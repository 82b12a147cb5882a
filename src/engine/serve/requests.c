#include "engine/serve/requests.h"

#include "engine/base/working.h"
#include "engine/cache/history.h"
#include "engine/cache/layering.h"
#include "engine/cache/rebuild.h"
#include "engine/serve/queries.h"
#include "engine/serve/update.h"

/* A handler returns false for a malformed request. The body is at least its fixed part. */
typedef struct Handler
{
	size_t fixed_bytes;
	bool (*handle)(Client *client, const char *body, size_t length);
} Handler;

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
			infos[count].awaits_layers = awaits_layers(all.items[i]);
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

		if (is_chosen(&filter, cache) && !(filter.below_stamp && is_being_swept(cache)))
		{
			cache_free(cache);
			freed++;
		}
		else if (cache->successor && filter_matches(&filter, &cache->key) &&
		         cache->successor->sweep.stamp < filter.below_stamp &&
		         !is_being_swept(cache->successor))
			cache_free(cache->successor);
	}
	if (!filter.below_stamp)
		history_forget_matching(&filter);
	/* The rows of a recent load are still in a GPU's staging buffers. */
	if (freed > 0)
		devices_scrub();
	memcpy(client->channel.buffer, &freed, sizeof freed);
	client_reply(client, sizeof freed);
	return true;
}

static const Handler handlers[] = {
	[OP_CACHES] = {0, handle_caches},
	[OP_DEVICES] = {0, handle_devices},
	[OP_EVICT] = {sizeof(CacheFilter), handle_evict},
	[OP_PATCH] = {sizeof(PatchRequest), handle_patch},
	[OP_SWEEP] = {sizeof(SweepRequest), handle_sweep},
};

void
handle_request(Client *client, const Message *message)
{
	bool known =
		message->code < sizeof handlers / sizeof *handlers && handlers[message->code].handle;
	const Handler *handler = known ? &handlers[message->code] : NULL;

	const char *body = client->channel.buffer;
	bool valid = true;

	if (is_query(message->code))
		valid = handle_query(client, message->code, body, message->length);
	else
		valid = handler && message->length >= handler->fixed_bytes &&
		        handler->handle(client, body, message->length);
	if (!valid)
		client_report(client, STATUS_BAD_REQUEST);
}
