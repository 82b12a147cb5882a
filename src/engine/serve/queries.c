#include "engine/serve/queries.h"

#include <assert.h>

#include "engine/serve/job.h"

static bool
handle_odd_blocks(Client *client, OddBlocksRequest request)
{
	if (!is_valid_key(&request.key))
		return false;

	const Cache *cache = cache_fresh(&request.key, request.stamp);
	uint32_t *blocks =
		cache ? client_reply_buffer(client, ODD_BLOCKS_PER_REPLY * sizeof *blocks) : NULL;

	if (!cache)
		client_report(client, STATUS_STALE);
	else if (blocks)
		client_reply(client, sizeof *blocks * rowmap_odd_blocks(&cache->map, request.oddities,
		                                                        request.first_block, blocks));
	return true;
}

bool
is_query(uint32_t operation)
{
	return operation == OP_SEARCH || operation == OP_PAIRS || operation == OP_ODD_BLOCKS;
}

bool
handle_query(Client *client, Operation operation, const char *body, size_t length)
{
	assert(is_query(operation));
	if (operation == OP_SEARCH)
		return length >= sizeof(SearchHead) && handle_search(client, body, length);
	if (operation == OP_PAIRS)
		return handle_pairs(client, body, length);
	return length == sizeof(OddBlocksRequest) &&
	       handle_odd_blocks(client, *(const OddBlocksRequest *) body);
}
