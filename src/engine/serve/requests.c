#include "engine/serve/requests.h"

#include "engine/codec/codec.h"
#include "engine/serve/lease.h"
#include "engine/serve/scheduler.h"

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
	const PutRequest *request = (const PutRequest *) body;
	size_t values_bytes = request->rows * value_bytes(client->leased->key.shape);
	size_t updates_at = round_up(sizeof *request + values_bytes, sizeof(uint64_t));
	size_t offsets_at = updates_at + request->blocks * sizeof(BlockUpdate);
	size_t rows = 0;

	if (values_bytes > MAX_PUT_BYTES || length < offsets_at + request->rows * sizeof(uint16_t))
		return false;

	Put put = {(const BlockUpdate *) (body + updates_at), request->blocks,
	           (const uint8_t *) (request + 1), (const uint16_t *) (body + offsets_at),
	           request->rows};
	for (size_t b = 0; b < put.blocks; b++)
	{
		if (put.updates[b].block == NO_MORE_BLOCKS)
			return false;
		rows += put.updates[b].rows == KEEP_ROWS ? 0 : put.updates[b].rows;
	}
	if (rows != put.rows)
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
handle_caches(Client *client, const char *body, size_t length)
{
	CacheList all = all_caches();
	CacheInfo *infos = client_reply_buffer(client, all.count * sizeof *infos);

	(void) body, (void) length;
	for (size_t i = 0; infos && i < all.count; i++)
		infos[i] = cache_info(all.items[i]);
	if (infos)
		client_reply(client, all.count * sizeof *infos);
	return true;
}

static bool
handle_devices(Client *client, const char *body, size_t length)
{
	DeviceList all = devices_for(PLACE_AUTO);
	DeviceInfo *infos = client_reply_buffer(client, all.count * sizeof *infos);

	(void) body, (void) length;
	for (size_t i = 0; infos && i < all.count; i++)
		infos[i] = all.items[i].info;
	if (infos)
		client_reply(client, all.count * sizeof *infos);
	return true;
}

static bool
handle_evict(Client *client, const char *body, size_t length)
{
	EvictRequest request = *(const EvictRequest *) body;
	CacheList all = all_caches();
	uint64_t freed = 0;

	if (length != sizeof request)
		return false;
	for (size_t i = all.count; i-- > 0;)
	{
		const CacheKey *key = &all.items[i]->key;
		if (key->database == request.database && (!request.table || key->table == request.table))
		{
			cache_free(all.items[i]);
			freed++;
		}
	}
	memcpy(client->channel.buffer, &freed, sizeof freed);
	client_reply(client, sizeof freed);
	return true;
}

static const Handler handlers[] = {
	[OP_LEASE] = {sizeof(LeaseRequest), false, handle_lease},
	[OP_BLOCKS] = {sizeof(BlocksRequest), true, handle_blocks},
	[OP_PUT] = {sizeof(PutRequest), true, handle_put},
	[OP_COMMIT] = {sizeof(CommitRequest), true, handle_commit},
	[OP_SEARCH] = {sizeof(SearchRequest), false, handle_search},
	[OP_PAIRS] = {sizeof(PairsRequest), false, handle_pairs},
	[OP_CACHES] = {0, false, handle_caches},
	[OP_DEVICES] = {0, false, handle_devices},
	[OP_EVICT] = {sizeof(EvictRequest), false, handle_evict},
};

void
handle_request(Client *client, const Message *message)
{
	bool known = message->code >= OP_LEASE && message->code < sizeof handlers / sizeof *handlers;
	const Handler *handler = known ? &handlers[message->code] : NULL;

	if (handler && handler->needs_lease && !client->leased)
		client_report(client, STATUS_STALE);
	else if (!handler || message->length < handler->fixed_bytes ||
	         !handler->handle(client, client->channel.buffer, message->length))
		client_report(client, STATUS_BAD_REQUEST);
}
