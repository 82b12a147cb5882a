/* A connected backend. */
#ifndef FACEVEC_ENGINE_SERVE_CLIENT_H
#define FACEVEC_ENGINE_SERVE_CLIENT_H

#include <sys/queue.h>

#include "engine/cache/cache.h"
#include "engine/serve/crowd.h"
#include "common/channel.h"

typedef struct Client
{
	Channel channel;
	TAILQ_ENTRY(Client) among_all;

	/* Its last search, which tells how many probes of a like one will fit in a reply. */
	double last_max_distance;
	uint64_t last_want;
	size_t last_answer_size; /* candidates a probe */

	CrowdMember in_crowd;

	uint32_t pid;
	double last_heard;

	/* What it waits for; at most one is set. */
	struct Job *job;
	struct Update *update;
} Client;

/* Lets the GPUs read a large buffer in place, for as long as it stays where it is. */
extern void client_pin_buffer(Client *client);

/* Room for a reply's body, or NULL after refusing the request for want of memory. */
extern void *client_reply_buffer(Client *client, size_t length);

/* Sends the buffer's first `length` bytes. A client that is gone shows up as a closed socket. */
extern void client_reply(Client *client, size_t length);

/* Sends a status other than success with its message, or success with no body. */
extern void client_report(Client *client, Status status);

#endif
