#include "postgres.h"

#include "link/retry.h"

/* Another backend can evict or empty a cache between its refresh and the request. */
#define MAX_STALE_REPLIES 10

/* The imaging service also ends whenever another backend cancels a job. */
static int
tolerated_losses(Service service)
{
	return service == SERVICE_ENGINE ? TOLERATED_ENGINE_LOSSES : 2 * TOLERATED_ENGINE_LOSSES;
}

static Reply
run_once(Service service, LinkJob job, void *argument)
{
	Reply reply;

	PG_TRY();
	{
		reply = job(argument);
	}
	PG_CATCH();
	{
		link_disconnect(service);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return reply;
}

static Reply
failure(Status status, const char *text, size_t length)
{
	char *copy = pnstrdup(text, length);

	return (Reply){status, copy, strlen(copy)};
}

Reply
link_run(Service service, bool start, LinkJob job, void *argument)
{
	/* An old connection may have been closed long ago, which says nothing about this job. */
	int losses = link_is_connected(service) ? -1 : 0;

	for (int stale = 0; link_connect(service, start);)
	{
		Reply reply = run_once(service, job, argument);
		bool lost = reply.status == STATUS_FAILED || reply.status == STATUS_NO_SERVICE;

		if (reply.status == STATUS_SUCCESS)
			return reply;
		reply = failure(reply.status, reply.body, reply.length);
		link_scrub(service);
		/* A service that has failed is about to exit. */
		if (lost)
			link_disconnect(service);
		if (lost ? losses++ == tolerated_losses(service)
		         : reply.status != STATUS_STALE || stale++ == MAX_STALE_REPLIES)
			return reply;
	}
	return failure(STATUS_NO_SERVICE, link_failure(service), strlen(link_failure(service)));
}

typedef struct SingleRequest
{
	Service service;
	uint32 operation;
	const void *body;
	size_t length;
} SingleRequest;

static Reply
send_single_request(void *argument)
{
	const SingleRequest *request = argument;

	return link_send(request->service, request->operation, request->body, request->length);
}

Reply
link_ask(Service service, bool start, uint32 operation, const void *request, size_t length)
{
	SingleRequest single = {service, operation, request, length};

	return link_run(service, start, send_single_request, &single);
}
