#include "postgres.h"

#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "miscadmin.h"
#include "portability/instr_time.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/channel.h"
#include "link/client.h"
#include "link/wait.h"
#include "link/worker.h"
#include "settings.h"

/* The last process may need seconds to give a GPU's memory back before the next can start. */
#define START_TIMEOUT_MS 10000

/* Backends that race to start the service may fill the worker slots for a moment. */
#define REFUSALS_TO_WAIT_OUT 20

/* A worker also ends at once if another has won that race, but not again and again. */
#define MOST_WORKERS_TO_START 5

/* Waking a sleeping process takes as long as a small search. */
#define SHORT_SPIN_US 15
#define LONG_SPIN_US 2000

typedef struct Link
{
	bool connected;
	Channel channel;
	bool is_posted; /* the last request was sent */
	uint32 operation;
	size_t dirty; /* bytes of the buffer used since the last scrub */
	const char *failure;
	ServiceStatus status; /* a copy, which `failure` may point into */
} Link;

/* A request to the engine that was sent before its caller needs the reply. */
typedef struct EarlyRequest
{
	MemoryContext context; /* its own, under the caller's */
	MemoryContextCallback forget;
	bool is_in_flight;
	Reply reply; /* a copy; it has no body until a successful one has been read */
	uint32 operation;
	size_t length;
	char body[FLEXIBLE_ARRAY_MEMBER];
} EarlyRequest;

static Link links[SERVICE_COUNT];
static EarlyRequest *early;

static bool
awaits_early_reply(Service service)
{
	return service == SERVICE_ENGINE && early && early->is_in_flight;
}

static bool
try_connect(Service service)
{
	Link *link = &links[service];
	struct sockaddr_un address = service_address(service);
	int peer = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	link->failure = "it is not running";
	if (peer < 0)
		return false;
	if (connect(peer, (struct sockaddr *) &address, sizeof address) != 0)
	{
		close(peer);
		return false;
	}
	link->dirty = 0;
	link->connected = channel_open(&link->channel, peer);
	if (!link->connected)
		channel_close(&link->channel);
	return link->connected;
}

/* Ends when the service takes a connection, or when any process has noted a failed start. */
static bool
wait_for_start(Service service, uint32 failed_starts)
{
	TimestampTz started = GetCurrentTimestamp();
	BackgroundWorkerHandle *worker = NULL;
	ServiceStatus status;
	int refusals = 0, workers = 0;
	pid_t pid;

	while ((status = service_status(service)).failed_starts == failed_starts)
	{
		bool starting = worker && GetBackgroundWorkerPid(worker, &pid) != BGWH_STOPPED;

		if (!starting && status.worker == 0 && workers == MOST_WORKERS_TO_START)
			service_failed_to_start(service, "its worker keeps ending; the server log may say why",
			                        0);
		else if (!starting && status.worker == 0)
		{
			worker = register_worker(service);
			workers += worker != NULL;
			if (!worker && ++refusals > REFUSALS_TO_WAIT_OUT)
				service_failed_to_start(
					service, "no background worker slot is free; raise max_worker_processes", 0);
		}
		pause_for(WAIT_FOR_START, 1);
		if (try_connect(service))
			return true;
		if (TimestampDifferenceExceeds(started, GetCurrentTimestamp(), START_TIMEOUT_MS))
			service_failed_to_start(service, "it took no connection within 10 seconds",
			                        START_TIMEOUT_MS);
	}
	return false;
}

/* Only a session that can do without the service keeps to the pause after a failed start. */
static bool
start_and_connect(Service service)
{
	Link *link = &links[service];
	ServiceStatus status = service_status(service);
	bool is_paused = device_setting == DEVICE_AUTO && GetCurrentTimestamp() < status.paused_until;

	if (!is_paused && wait_for_start(service, status.failed_starts))
		return true;
	link->status = service_status(service);
	link->failure = link->status.failure;
	return false;
}

bool
link_is_connected(Service service)
{
	return links[service].connected;
}

const char *
link_failure(Service service)
{
	return links[service].failure;
}

void *
link_buffer(Service service, size_t length)
{
	Link *link = &links[service];

	Assert(!awaits_early_reply(service));

	void *buffer = link->connected ? channel_reserve(&link->channel, length) : NULL;

	if (!buffer)
		ereport(
			ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
			errdetail("Failed on a request of %zu bytes to %s.", length, service_name(service)));
	link->dirty = Max(link->dirty, length);
	return buffer;
}

static Arrival
spin_for_reply(Channel *channel, Message *reply)
{
	uint64 limit = channel->worth_spinning ? LONG_SPIN_US : SHORT_SPIN_US;
	instr_time start, elapsed;
	Arrival arrival;

	INSTR_TIME_SET_CURRENT(start);
	do
	{
		sched_yield();
		arrival = channel_receive(channel, reply);
		INSTR_TIME_SET_CURRENT(elapsed);
		INSTR_TIME_SUBTRACT(elapsed, start);
	} while (arrival == ARRIVAL_NONE && (uint64) INSTR_TIME_GET_MICROSEC(elapsed) < limit);
	return arrival;
}

static Arrival
sleep_for_reply(Service service, WaitReason reason, Message *reply)
{
	Channel *channel = &links[service].channel;
	volatile Arrival arrival = ARRIVAL_NONE;

	PG_TRY();
	{
		while (arrival == ARRIVAL_NONE)
		{
			CHECK_FOR_INTERRUPTS();
			(void) WaitLatchOrSocket(MyLatch,
			                         WL_LATCH_SET | WL_SOCKET_READABLE | WL_EXIT_ON_PM_DEATH,
			                         channel->socket, -1, wait_event_for(reason));
			ResetLatch(MyLatch);
			arrival = channel_receive(channel, reply);
		}
	}
	PG_CATCH();
	{
		link_disconnect(service);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return arrival;
}

static WaitReason
reason_to_wait(Service service, uint32 operation)
{
	if (service == SERVICE_IMAGING)
		return WAIT_FOR_IMAGING;
	return operation == OP_SWEEP ? WAIT_FOR_LOAD : WAIT_FOR_ENGINE;
}

void
link_post(Service service, uint32 operation, size_t length)
{
	Link *link = &links[service];

	Assert(!awaits_early_reply(service));
	link->is_posted = link->connected && channel_send(&link->channel, operation, length);
	link->operation = operation;
}

Reply
link_await(Service service)
{
	Link *link = &links[service];
	Message reply;
	Arrival arrival = link->is_posted ? spin_for_reply(&link->channel, &reply) : ARRIVAL_CLOSED;

	if (arrival == ARRIVAL_NONE)
		arrival = sleep_for_reply(service, reason_to_wait(service, link->operation), &reply);
	if (awaits_early_reply(service))
		early->is_in_flight = false;
	if (arrival == ARRIVAL_MESSAGE)
	{
		link->dirty = Max(link->dirty, reply.length);
		return (Reply){reply.code, link->channel.buffer, reply.length};
	}
	link_scrub(service);
	link_disconnect(service);
	link->failure = "it ended during the request";
	return (Reply){STATUS_NO_SERVICE, link->failure, strlen(link->failure) + 1};
}

/* Frees the buffer for another request. One that failed is left to be sent again. */
static void
set_early_reply_aside(Service service)
{
	if (!awaits_early_reply(service))
		return;

	Reply reply = link_await(service);

	if (reply.status == STATUS_SUCCESS)
		early->reply = (Reply){
			reply.status,
			memcpy(MemoryContextAllocHuge(early->context, reply.length), reply.body, reply.length),
			reply.length};
	link_scrub(service);
}

bool
link_connect(Service service, bool start)
{
	set_early_reply_aside(service);
	return links[service].connected || try_connect(service) ||
	       (start && start_and_connect(service));
}

Reply
link_call(Service service, uint32 operation, size_t length)
{
	link_post(service, operation, length);
	return link_await(service);
}

static Reply
take_early_reply(void)
{
	Reply reply = early->reply;

	reply.body = memcpy(link_buffer(SERVICE_ENGINE, reply.length), reply.body, reply.length);
	MemoryContextDelete(early->context);
	return reply;
}

Reply
link_send(Service service, uint32 operation, const void *request, size_t length)
{
	if (service == SERVICE_ENGINE && early && early->reply.body && early->operation == operation &&
	    early->length == length && memcmp(early->body, request, length) == 0)
		return take_early_reply();
	if (length > 0)
		memcpy(link_buffer(service, length), request, length);
	return link_call(service, operation, length);
}

static void
forget_early_request(void *unused)
{
	if (early->is_in_flight)
		link_disconnect(SERVICE_ENGINE);
	early = NULL;
}

void
link_send_early(uint32 operation, const void *request, size_t length)
{
	if (early && MemoryContextGetParent(early->context) == CurrentMemoryContext)
		MemoryContextDelete(early->context);
	if (early || !link_is_connected(SERVICE_ENGINE))
		return;

	/* NOLINTNEXTLINE(bugprone-*): the server's macro */
	MemoryContext own =
		AllocSetContextCreate(CurrentMemoryContext, "facevec early request", ALLOCSET_SMALL_SIZES);

	early = MemoryContextAlloc(own, sizeof *early + length);
	*early = (EarlyRequest){own, {forget_early_request}, .operation = operation, .length = length};
	MemoryContextRegisterResetCallback(own, &early->forget);
	memcpy(early->body, request, length);
	memcpy(link_buffer(SERVICE_ENGINE, length), request, length);
	link_post(SERVICE_ENGINE, operation, length);
	early->is_in_flight = true;
}

void
link_tell(Service service, uint32 operation, const void *request, size_t length)
{
	Assert(!link_is_connected(service));
	if (!try_connect(service))
		return;
	memcpy(link_buffer(service, length), request, length);
	(void) channel_send(&links[service].channel, operation, length);
	link_disconnect(service);
}

void
link_scrub(Service service)
{
	Link *link = &links[service];

	/* Whoever takes that reply scrubs then. */
	if (awaits_early_reply(service))
		return;
	if (link->connected)
		channel_scrub(&link->channel, link->dirty);
	link->dirty = 0;
}

/* The service may still be reading the buffer, so it is left to scrub it. */
void
link_disconnect(Service service)
{
	Link *link = &links[service];

	if (awaits_early_reply(service))
		early->is_in_flight = false;
	if (link->connected)
		channel_close(&link->channel);
	link->connected = false;
}

bool
link_stop(Service service)
{
	struct ucred worker;
	socklen_t size = sizeof worker;

	/* A new connection proves that the worker, which made the socket, is the present one. */
	link_disconnect(service);
	if (!try_connect(service))
		return false;
	int failed = getsockopt(links[service].channel.socket, SOL_SOCKET, SO_PEERCRED, &worker, &size);
	link_disconnect(service);
	if (failed || worker.pid <= 0 || kill(worker.pid, SIGTERM) != 0)
		return false;
	while (kill(worker.pid, 0) == 0)
		pause_for(WAIT_FOR_STOP, 1);
	return true;
}
