/* How a request about a cache can fail. */
#ifndef FACEVEC_MIRROR_FAILURE_H
#define FACEVEC_MIRROR_FAILURE_H

#include "link/client.h"

/* A search that succeeds may still list caches as stale, in place of an answer. */
static inline uint32
stale_caches(Operation operation, Reply reply)
{
	bool is_search_reply = operation == OP_SEARCH && reply.status == STATUS_SUCCESS;

	return is_search_reply ? ((const SearchReply *) reply.body)->stale : 0;
}

/* The error for a request about this table that link_run() has given up on. */
extern void raise_failure(const char *table, Reply reply);

#endif
