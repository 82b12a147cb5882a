#include "engine/cache/lease.h"

#include "engine/cache/fit.h"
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
describe(Client *client, const Gallery *gallery)
{
	size_t notes_length = client->leased ? gallery->notes_length : 0;
	LeaseReply *reply = client_reply_buffer(client, sizeof *reply + notes_length);

	if (!reply)
	{
		lease_end(client);
		return;
	}
	*reply = (LeaseReply){gallery->stamp, client->leased != NULL, gallery->committed_blocks};
	if (notes_length > 0)
		memcpy(reply + 1, gallery->notes, notes_length);
	client_reply(client, sizeof *reply + notes_length);
}

static void
grant(Client *client, Gallery *gallery)
{
	const LeaseRequest *request = &client->wanted;

	if (gallery && memcmp(&gallery->key, &request->key, sizeof request->key) != 0)
	{
		gallery_free(gallery);
		gallery = NULL;
	}
	gallery = gallery ? gallery : gallery_create(&request->key);
	gallery->last_used = seconds_now();
	if (gallery->last_used < gallery->refused_until &&
	    request->table_blocks >= gallery->table_blocks)
	{
		client_report(client, STATUS_NO_MEMORY);
		return;
	}
	gallery->table_blocks = request->table_blocks;
	for (size_t w = 0; w < 2; w++)
		memcpy(gallery->witnesses[w], request->witnesses[w], WITNESS_PATH_BYTES - 1);
	gallery->lease = &client->leased;
	client->leased = gallery;
	describe(client, gallery);
}

void
leases_grant(void)
{
	for (Client *client = TAILQ_FIRST(&waiting), *next; client; client = next)
	{
		Gallery *fresh = gallery_fresh(&client->wanted.key, client->wanted.stamp);
		Gallery *gallery = gallery_find(&client->wanted.key);

		next = TAILQ_NEXT(client, among_waiting);
		if (!fresh && gallery && gallery->lease)
			continue;
		lease_end(client);
		if (fresh)
			describe(client, fresh);
		else
			grant(client, gallery);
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
	Status status = load_put(client->leased, put);

	if (status != STATUS_SUCCESS)
		lease_end(client);
	client_report(client, status);
}

void
lease_commit(Client *client, CommitRequest request, const void *notes, size_t length)
{
	Gallery *gallery = client->leased;
	Status status = load_trim(gallery, request.blocks);

	if (status == STATUS_SUCCESS)
	{
		gallery->stamp = MAX(gallery->stamp, request.stamp);
		gallery->table_blocks = gallery->committed_blocks = request.blocks;
		gallery->notes = memcpy(reallocate(gallery->notes, length, 1), notes, length);
		gallery->notes_length = length;
		status = fit_review(gallery);
	}
	lease_end(client);
	client_report(client, status);
}
