/* A backend's connection to a service: an executable that a background worker runs. */
#ifndef FACEVEC_LINK_CLIENT_H
#define FACEVEC_LINK_CLIENT_H

#include "common/engine_protocol.h"

typedef enum Service
{
	SERVICE_ENGINE,  /* facevec-engine: caches and searches */
	SERVICE_IMAGING, /* facevec-imaging: work on images, which must not stall searches */
	SERVICE_COUNT,
} Service;

typedef struct Reply
{
	Status status;
	const void *body; /* in the shared buffer, so valid until the next link_* call */
	size_t length;
} Reply;

#define FAILED_REPLY(status, text) ((Reply){status, text, sizeof(text)})
#define STALE_REPLY FAILED_REPLY(STATUS_STALE, "the cache was lost again and again")

/*
 * Connects unless connected, and with `start` also starts the service. Returns false if that
 * fails; link_failure() then says why.
 */
extern bool link_connect(Service service, bool start);
extern bool link_is_connected(Service service);
extern const char *link_failure(Service service);

/*
 * The shared buffer of a connected service, grown to at least `length`. Write the request in it.
 * Growing keeps the contents but may move them.
 */
extern void *link_buffer(Service service, size_t length);

/*
 * Sends the buffer's first `length` bytes and waits, interruptibly, for the reply. If the service
 * went away the connection is closed and the status is STATUS_NO_SERVICE: connect and try again.
 * An error raised while waiting closes the connection, which cancels the request.
 */
extern Reply link_call(Service service, uint32 operation, size_t length);

/* The two halves of link_call(). Between them the caller leaves the link and its buffer alone. */
extern void link_post(Service service, uint32 operation, size_t length);
extern Reply link_await(Service service);

/* link_call() for a request that is not in the buffer yet. */
extern Reply link_send(Service service, uint32 operation, const void *request, size_t length);

/*
 * Sends a request to the engine, if that is connected, and does not wait. The next link_connect()
 * does, and a later link_send() of the same bytes gets the reply. So the request must have no
 * effect, and its reply must stay right. It is forgotten with the current memory context. Only one
 * is kept at a time.
 */
extern void link_send_early(uint32 operation, const void *request, size_t length);

/* Sends a short request on a connection of its own, and waits for nothing. */
extern void link_tell(Service service, uint32 operation, const void *request, size_t length);

/* Zeroes the buffer and gives back the memory of a large one. Call it when a job ends. */
extern void link_scrub(Service service);

/* Gives back all that this backend holds in the service, such as a job after an error. */
extern void link_disconnect(Service service);

/* Ends the service and waits until it is gone. Returns false if it was not running. */
extern bool link_stop(Service service);

#endif
