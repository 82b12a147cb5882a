#include "engine/serve/server.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "engine/serve/lease.h"
#include "engine/base/pool.h"
#include "engine/serve/requests.h"
#include "engine/serve/scheduler.h"

#define MOST_EVENTS 256
#define CHORE_SECONDS 1.0

/* A busy client's next request comes sooner than a sleeping process wakes. */
#define SPIN_SECONDS 300e-6

typedef struct Server
{
	int poller;
	int listener; /* its events, like those of `stop`, point at the field */
	int stop;
	bool stopping;
	bool leaving;
	TAILQ_HEAD(, Client) clients;
} Server;

static bool
watch(const Server *server, int descriptor, void *owner)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};
	return epoll_ctl(server->poller, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static void
drop_client(Server *server, Client *client)
{
	if (client->job)
		scheduler_remove(client->job);
	lease_end(client);
	/* When it is we who leave, the backend may still be reading a reply. It scrubs for itself. */
	if (client->channel.buffer && !server->leaving)
		channel_scrub(&client->channel, client->channel.mapped);
	channel_close(&client->channel);
	TAILQ_REMOVE(&server->clients, client, among_all);
	free(client);
}

static void
accept_clients(Server *server)
{
	Channel channel;

	while (channel_accept(&channel, server->listener))
	{
		Client *client = allocate_zeroed(1, sizeof(Client));
		client->channel = channel;
		TAILQ_INSERT_TAIL(&server->clients, client, among_all);
		if (!watch(server, channel.socket, client))
			drop_client(server, client);
	}
}

static void
serve_client(Server *server, Client *client)
{
	bool awaits_reply = client->job || client->waiting;
	Message message;
	Arrival arrival = channel_receive(&client->channel, &message);

	server->stopping |= arrival == ARRIVAL_MISMATCH;
	if (arrival == ARRIVAL_MESSAGE && !awaits_reply)
		handle_request(client, &message);
	else if (arrival != ARRIVAL_NONE)
		drop_client(server, client);
}

static bool
serve_events(Server *server, int timeout_ms)
{
	struct epoll_event events[MOST_EVENTS];
	int count = epoll_wait(server->poller, events, MOST_EVENTS, timeout_ms);

	for (int i = 0; i < count && !devices_failed(); i++)
	{
		void *owner = events[i].data.ptr;
		if (owner == &server->stop)
			server->stopping = true;
		else if (owner == &server->listener)
			accept_clients(server);
		else
			serve_client(server, owner);
	}
	return count > 0;
}

static void
scrub_buffers(void)
{
	load_scrub();
	scheduler_scrub();
	devices_scrub();
}

static void
shut_down(Server *server)
{
	server->leaving = true;
	for (Client *client = TAILQ_FIRST(&server->clients), *next; client; client = next)
	{
		next = TAILQ_NEXT(client, among_all);
		drop_client(server, client);
	}
	while (all_caches().count > 0)
		cache_free(all_caches().items[0]);
	scrub_buffers();
	devices_close();
	close(server->poller);
}

bool
server_run(const ServiceSettings *settings, int listener, int heartbeat, int stop)
{
	Server server = {
		epoll_create1(0), listener, stop, false, false, TAILQ_HEAD_INITIALIZER(server.clients)};
	double last_work = 0, next_chores = 0;

	if (!watch(&server, listener, &server.listener) || !watch(&server, stop, &server.stop))
		return false;
	devices_open(settings);
	while (!server.stopping && !devices_failed())
	{
		double now = seconds_now();
		if (now >= next_chores)
		{
			(void) !write(heartbeat, &(ServiceEvent){0}, sizeof(ServiceEvent));
			caches_reap();
			leases_grant();
			scrub_buffers();
			next_chores = now + CHORE_SECONDS;
		}

		bool idle = now - last_work > SPIN_SECONDS;
		bool worked = serve_events(&server, idle ? (int) ((next_chores - now) * 1000) + 1 : 0);
		leases_grant();
		if ((!devices_failed() && scheduler_step()) || worked)
			last_work = seconds_now();
		else
			sched_yield();
	}
	/* Whoever connects from now on is refused, and starts a new engine. */
	close(listener);
	shut_down(&server);
	return !devices_failed();
}
