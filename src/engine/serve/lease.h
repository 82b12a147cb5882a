/* One refresher for each cache at a time, and the requests that it may make. */
#ifndef FACEVEC_ENGINE_SERVE_LEASE_H
#define FACEVEC_ENGINE_SERVE_LEASE_H

#include "engine/serve/client.h"
#include "engine/cache/load.h"

/* Queues the request; leases_grant() answers it. */
extern void lease_ask(Client *client, const LeaseRequest *request);

/* Answers, in order of arrival, each waiting client whose cache is free or fresh enough. */
extern void leases_grant(void);

/* Gives back the client's lease, or ends its wait. */
extern void lease_end(Client *client);

/* The client holds a lease. These reply. */
extern void lease_read_blocks(Client *client, BlocksRequest request);
extern void lease_put(Client *client, const Put *put);
extern void lease_commit(Client *client, CommitRequest request, const void *notes, size_t length);

#endif
