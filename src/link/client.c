#include "postgres.h"

#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "miscadmin.h"
#include "portability/instr_time.h"
#include "storage/latch.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/channel.h"
#include "link/client.h"
#include "link/worker.h"

/* The last process may need seconds to give a GPU's memory back before the next can start. */
#define START_TIMEOUT_MS 10000
#define REFUSALS_TO_WAIT_OUT 20
#define PAUSE_AFTER_FAILED_START_MS 30000

/* Waking a sleeping process takes as long as a small search. */
#define SHORT_SPIN_US 15
#define LONG_SPIN_US 2000

typedef struct Link
{
	bool connected;
	Channel channel;
	size_t dirty; /* bytes of the buffer used since the last scrub */
	const char *failure;
	TimestampTz next_start;
} Link;

static Link links[SERVICE_COUNT];

static void
pause_briefly(void)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 1,
	                 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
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

static bool
start_and_connect(Service service)
{
	Link *link = &links[service];
	TimestampTz started = GetCurrentTimestamp();
	BackgroundWorkerHandle *worker = NULL;
	int refusals = 0;
	pid_t pid;

	if (access(service_executable(service), X_OK) != 0)
	{
		link->failure = "its executable is missing from the server's library folder";
		return false;
	}
	while (started >= link->next_start)
	{
		bool starting = worker && GetBackgroundWorkerPid(worker, &pid) != BGWH_STOPPED;

		if (!starting && !worker_is_running(service))
		{
			worker = register_worker(service);
			/* Backends that race to start the service may fill the slots for a moment. */
			if (!worker && ++refusals > REFUSALS_TO_WAIT_OUT)
			{
				link->failure = "no background worker slot is free; raise max_worker_processes";
				return false;
			}
		}
		pause_briefly();
		if (try_connect(service))
			return true;
		if (TimestampDifferenceExceeds(started, GetCurrentTimestamp(), START_TIMEOUT_MS))
			link->next_start =
				TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PAUSE_AFTER_FAILED_START_MS);
	}
	link->failure = "it did not start; the server log may say why";
	return false;
}

bool
link_connect(Service service, bool start)
{
	return links[service].connected || try_connect(service) ||
	       (start && start_and_connect(service));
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
sleep_for_reply(Service service, Message *reply)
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
			                         channel->socket, -1, PG_WAIT_EXTENSION);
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

Reply
link_call(Service service, uint32 operation, size_t length)
{
	Link *link = &links[service];
	Arrival arrival = ARRIVAL_CLOSED;
	Message reply;

	if (link->connected && channel_send(&link->channel, operation, length))
		arrival = spin_for_reply(&link->channel, &reply);
	if (arrival == ARRIVAL_NONE)
		arrival = sleep_for_reply(service, &reply);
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

Reply
link_send(Service service, uint32 operation, const void *request, size_t length)
{
	if (length > 0)
		memcpy(link_buffer(service, length), request, length);
	return link_call(service, operation, length);
}

void
link_scrub(Service service)
{
	Link *link = &links[service];

	if (link->connected)
		channel_scrub(&link->channel, link->dirty);
	link->dirty = 0;
}

/* The service may still be reading the buffer, so it is left to scrub it. */
void
link_disconnect(Service service)
{
	Link *link = &links[service];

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
		pause_briefly();
	return true;
}
