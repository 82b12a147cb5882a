#include "imaging/clients.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <time.h>

#include "common/imaging_protocol.h"
#include "common/service/memory.h"

static ImagingClient *queue; /* the client served last is at the end */
static size_t client_count;

double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

static void
append(ImagingClient *client)
{
	ImagingClient **end = &queue;

	while (*end)
		end = &(*end)->next;
	*end = client;
	client->next = NULL;
}

static void
accept_client(void)
{
	Channel channel;

	if (!channel_accept(&channel, LISTENER_FD))
		return;

	ImagingClient *client = allocate_zeroed(1, sizeof *client);

	client->channel = channel;
	append(client);
	client_count++;
}

static void
close_gone_clients(void)
{
	for (ImagingClient **place = &queue; *place;)
	{
		ImagingClient *client = *place;

		if (!client->gone)
		{
			place = &client->next;
			continue;
		}
		*place = client->next;
		if (client->channel.buffer)
			channel_scrub(&client->channel, client->channel.mapped);
		channel_close(&client->channel);
		free(client);
		client_count--;
	}
}

static void
receive(ImagingClient *client)
{
	Arrival arrival = channel_receive(&client->channel, &client->request);

	if (arrival == ARRIVAL_MISMATCH)
		_Exit(EXIT_SUCCESS);
	if (arrival == ARRIVAL_NONE)
		return;
	client->waiting = arrival == ARRIVAL_MESSAGE;
	client->gone = !client->waiting;
}

static void
poll_clients(double seconds)
{
	static struct pollfd *sockets;
	static size_t capacity;
	size_t i = 0;

	sockets = reserve(sockets, &capacity, client_count + 1, sizeof *sockets);
	for (ImagingClient *client = queue; client; client = client->next)
		sockets[i++] = (struct pollfd){client->gone ? -1 : client->channel.socket, POLLIN, 0};
	sockets[i] = (struct pollfd){LISTENER_FD, POLLIN, 0};
	poll(sockets, client_count + 1, (int) ceil(fmax(seconds, 0) * 1000));

	i = 0;
	for (ImagingClient *client = queue; client; client = client->next)
		if (sockets[i++].revents)
			receive(client);
	if (sockets[i].revents)
		accept_client();
}

static ImagingClient *
take_waiting(const ImagingClient *owner)
{
	for (ImagingClient **place = &queue; *place; place = &(*place)->next)
	{
		ImagingClient *client = *place;

		if (client->waiting && (!owner || client == owner || client->request.code == OP_IMAGES))
		{
			client->waiting = false;
			*place = client->next;
			append(client);
			return client;
		}
	}
	return NULL;
}

ImagingClient *
next_client(const ImagingClient *owner, double deadline)
{
	/* The first poll does not wait, but finds the clients that have left since they asked. */
	for (double seconds = 0;; seconds = deadline - now())
	{
		if (!owner)
			close_gone_clients();
		poll_clients(seconds);
		if (owner && owner->gone)
			return NULL;

		ImagingClient *client = take_waiting(owner);

		if (client || now() >= deadline)
			return client;
	}
}
