#include "engine/serve/connections.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "engine/base/events.h"
#include "engine/base/pool.h"
#include "engine/serve/requests.h"
#include "engine/serve/scheduler.h"
#include "engine/serve/update.h"

/* A socket and a buffer. */
#define FILES_PER_CLIENT 2

/* A quarter of the descriptors, up to so many, is left for the GPU driver, which opens dozens. */
#define MOST_SPARE_FILES 1024

static TAILQ_HEAD(, Client) clients = TAILQ_HEAD_INITIALIZER(clients);
static size_t client_count;

static bool
awaits_reply(const Client *client)
{
	return client->job || client->update;
}

/* The backend may still be reading a reply, so the buffer is left for it to scrub. */
static void
disconnect(Client *client)
{
	if (client->job)
		scheduler_remove(client->job);
	update_drop(client);
	channel_close(&client->channel);
	TAILQ_REMOVE(&clients, client, among_all);
	client_count--;
	free(client);
}

static size_t
most_clients(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	return (files.rlim_cur - MIN(files.rlim_cur / 4, MOST_SPARE_FILES)) / FILES_PER_CLIENT;
}

/* Its backend connects again when it next searches. */
static bool
disconnect_idlest(void)
{
	static bool logged;
	Client *idlest = NULL, *client;

	if (!logged)
		log_line("out of file descriptors at %zu connections, so idle ones are closed; raise the "
		         "server's limit on open files",
		         client_count);
	logged = true;
	TAILQ_FOREACH(client, &clients, among_all)
	if (!awaits_reply(client) && (!idlest || client->last_heard < idlest->last_heard))
		idlest = client;
	if (idlest)
		disconnect(idlest);
	return idlest != NULL;
}

static void
add_client(Channel channel, int poller)
{
	Client *client = allocate_zeroed(1, sizeof(Client));
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = client};
	struct ucred peer = {0};

	getsockopt(channel.socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
	client->channel = channel;
	client->pid = peer.pid;
	client->last_heard = seconds_now();
	TAILQ_INSERT_TAIL(&clients, client, among_all);
	client_count++;
	if (epoll_ctl(poller, EPOLL_CTL_ADD, channel.socket, &event) != 0)
		disconnect(client);
}

bool
connections_accept(int listener, int poller)
{
	Channel channel;

	while (channel_accept(&channel, listener))
	{
		/* One that is turned away finds its socket closed, and does not wait. */
		if (client_count < most_clients() || disconnect_idlest())
			add_client(channel, poller);
		else
			channel_close(&channel);
	}
	return errno == EAGAIN || (errno == EMFILE && disconnect_idlest());
}

bool
connection_serve(Client *client)
{
	Message message;
	Arrival arrival = channel_receive(&client->channel, &message);

	client->last_heard = seconds_now();
	if (arrival == ARRIVAL_MESSAGE && !awaits_reply(client))
		handle_request(client, &message);
	else if (arrival != ARRIVAL_NONE)
	{
		if (client->channel.buffer)
			channel_scrub(&client->channel, client->channel.mapped);
		disconnect(client);
	}
	return arrival != ARRIVAL_MISMATCH;
}

void
connections_close(void)
{
	for (Client *client = TAILQ_FIRST(&clients), *next; client; client = next)
	{
		next = TAILQ_NEXT(client, among_all);
		disconnect(client);
	}
	assert(client_count == 0);
}
