#include "postgres.h"

#include "miscadmin.h"

#include "mirror/loader.h"
#include "mirror/patch.h"

/* A put of full pages is full with this many, and so few are quickly searched for a repeat. */
#define MOST_BLOCKS_AT_ONCE 512

static PatchRequest
request_for(const Mirror *mirror)
{
	return (PatchRequest){mirror->key,
	                      .role = mirror->purpose == PURPOSE_UPKEEP ? InvalidOid : GetUserId()};
}

static Reply
take_state(Reply reply, CacheState *state)
{
	if (reply.status == STATUS_SUCCESS)
		*state = *(const CacheState *) reply.body;
	return reply;
}

Reply
ask_state(const Mirror *mirror, CacheState *state)
{
	struct
	{
		PatchRequest head;
		PutRequest nothing;
	} request = {request_for(mirror)};

	return take_state(link_send(SERVICE_ENGINE, OP_PATCH, &request, sizeof request), state);
}

/* Puts the first of the changes, as many as fit, and returns how many. */
static uint32
put_piece(Loader *loader, ChangedBlocks changed)
{
	BlockNumber blocks[MOST_BLOCKS_AT_ONCE];
	uint32 taken = 0, count = 0;

	for (; taken < changed.count && count < lengthof(blocks) && put_fullness(&loader->put) < 1;
	     taken++)
	{
		BlockNumber block = changed.items[taken].block;
		uint32 i = 0;

		while (i < count && blocks[i] != block)
			i++;
		if (i < count)
			continue;
		blocks[count++] = block;
		loader_add(loader, block, (BlockState){0});
	}
	return taken;
}

/* Before it is sent, since the reply to a patch that carries a search waits for a whole pass. */
static void
note_patched(const Mirror *mirror, uint64 stamp)
{
	Watch *watch = changes_lock(key_storage(&mirror->key));

	if (!watch)
		return;
	watch->patched = Max(watch->patched, stamp);
	changes_unlock(watch);
}

static Reply
send_piece(Loader *loader, CacheState *state, uint64 to, Request *next)
{
	PatchRequest request = request_for(loader->mirror);
	size_t length = put_finish(&loader->put);

	request.from = state->stamp;
	request.to = to;
	memcpy(request.tags, state->tags, sizeof request.tags);
	if (next)
	{
		request.next_operation = next->operation;
		request.next_offset = TYPEALIGN(sizeof(uint64), length);
		length = request.next_offset + next->length;
		memcpy((char *) link_buffer(SERVICE_ENGINE, length) + request.next_offset, next->body,
		       next->length);
		next->is_sent = true;
		state->stamp = to;
	}
	memcpy(link_buffer(SERVICE_ENGINE, length), &request, sizeof request);
	note_patched(loader->mirror, to);

	Reply reply = link_call(SERVICE_ENGINE, OP_PATCH, length);

	return next ? reply : take_state(reply, state);
}

Reply
patch_cache(Mirror *mirror, CacheState *state, ChangedBlocks changed, Request *next)
{
	Loader loader;
	Reply reply = STALE_REPLY;

	Assert(changed.count > 0 && changed.items[0].stamp > state->stamp);
	loader_begin(&loader, mirror, sizeof(PatchRequest));
	while (loader_use_tags(&loader, state))
	{
		uint32 taken = put_piece(&loader, changed);
		uint64 to = changed.items[taken - 1].stamp;

		changed.items += taken;
		changed.count -= taken;
		reply = send_piece(&loader, state, to, changed.count == 0 ? next : NULL);
		if (reply.status != STATUS_SUCCESS || state->stamp != to || changed.count == 0)
			break;
		reply = STALE_REPLY;
	}
	loader_end(&loader);
	return reply;
}
