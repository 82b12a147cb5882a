/*
 * One connection between a backend and a service. Uses no server header.
 *
 * A message is a fixed header on a Unix socket and a body in a buffer that both sides map. They
 * take turns: the reply overwrites the request.
 */
#ifndef FACEVEC_COMMON_CHANNEL_H
#define FACEVEC_COMMON_CHANNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Raised whenever a message changes. */
#define LINK_VERSION 5

/*
 * A scrub clears this much of the buffer, as faulting pages in again would cost more, and frees the
 * rest. The engine relies on these first pages never being replaced: a GPU reads them in place.
 */
#define CHANNEL_KEPT_BYTES ((size_t) 4 << 20)

/* A service inherits these from its worker. */
#define LISTENER_FD 3  /* the listening socket */
#define HEARTBEAT_FD 4 /* a pipe; the worker kills an engine that stays silent on it */

typedef enum EventKind
{
	EVENT_HEARTBEAT,
	EVENT_EVICTED, /* for lack of memory */
	EVENT_WANTS_REBUILD,
} EventKind;

/* What a service writes to HEARTBEAT_FD. */
typedef struct ServiceEvent
{
	uint32_t kind; /* an EventKind */
	uint32_t database;
	uint32_t table;
	uint32_t column;
} ServiceEvent;

typedef struct Channel
{
	int socket;
	int memory; /* -1 until the greeting has arrived */
	char *buffer;
	size_t mapped;
	bool worth_spinning; /* the service's advice: replies come soon, and it has cores to spare */
	void (*before_unmapping)(struct Channel *); /* called once, if set, before the buffer moves */
} Channel;

typedef struct Message
{
	uint16_t version;
	uint16_t worth_spinning;
	uint32_t code; /* an operation or a status */
	uint64_t length;
} Message;

typedef enum Arrival
{
	ARRIVAL_MESSAGE,
	ARRIVAL_NONE,     /* nothing yet: wait until the socket is readable */
	ARRIVAL_CLOSED,   /* the peer went away or sent nonsense */
	ARRIVAL_MISMATCH, /* the peer is from a later release; a service should exit */
} Arrival;

/* The backend's side: makes the buffer and sends it over a connected socket, which it then owns. */
extern bool channel_open(Channel *channel, int socket);

/* The service's side: takes the next waiting connection, if there is one. */
extern bool channel_accept(Channel *channel, int listener);

/* Grows the buffer to at least `length`, keeping its contents. NULL if there is no memory. */
extern void *channel_reserve(Channel *channel, size_t length);

extern bool channel_send(Channel *channel, uint32_t code, size_t length);

/* Sends a status with a text as its body. */
extern bool channel_refuse(Channel *channel, uint32_t status, const char *text);

/* Never blocks. On ARRIVAL_MESSAGE the body is in channel->buffer. */
extern Arrival channel_receive(Channel *channel, Message *message);

/* Zeroes the first `length` bytes of the buffer, and frees the pages of a large one. */
extern void channel_scrub(Channel *channel, size_t length);

extern void channel_close(Channel *channel);

#endif
