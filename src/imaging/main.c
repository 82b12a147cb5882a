/*
 * facevec-trainer: trains eigenfaces, and projects and shrinks batches of images, a job at a time.
 *
 * It is apart from the engine so that training never holds up a search, and apart from the
 * backends so that OpenBLAS and CUDA are loaded once and cannot take the server down.
 */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "imaging/job.h"
#include "imaging/requests.h"

#define IDLE_EXIT_MS (5 * 60 * 1000)
#define WATCH_INTERVAL_US 250000
#define NICENESS 10

static atomic_int serving_socket = -1;
static atomic_uint jobs_started;

/*
 * Library calls cannot be interrupted, so a cancelled job ends the process, and waiting clients
 * try again. One that is over within an interval leaves the process warm.
 */
static void *
watch_for_cancel(void *unused)
{
	for (unsigned abandoned = 0;; usleep(WATCH_INTERVAL_US))
	{
		unsigned job = jobs_started;
		struct pollfd client = {.fd = serving_socket, .events = POLLRDHUP};

		if (poll(&client, 1, 0) != 1)
			continue;
		if (job == abandoned)
			_Exit(EXIT_SUCCESS);
		abandoned = job;
	}
	return unused;
}

/* Returns whether to keep the connection. */
static bool
serve(Channel *channel)
{
	Message request;
	Arrival arrival = channel_receive(channel, &request);

	if (arrival == ARRIVAL_MISMATCH)
		_Exit(EXIT_SUCCESS);
	if (arrival != ARRIVAL_MESSAGE)
		return arrival == ARRIVAL_NONE;

	jobs_started++;
	serving_socket = channel->socket;

	bool keep = job_run(serve_request, channel, request);

	serving_socket = -1;
	return keep;
}

static void *
resize_array(void *array, size_t count, size_t size)
{
	void *resized = reallocarray(array, count, size);

	if (!resized)
		_Exit(EXIT_FAILURE);
	return resized;
}

int
main(int argc, char **argv)
{
	ServiceSettings settings = service_start(argc, argv);
	Channel *clients = NULL;
	struct pollfd *sockets = NULL;
	size_t count = 0;
	pthread_t watcher;

	/* Searches come first. Only a group's priority reaches the threads OpenBLAS has started. */
	if (setpgid(0, 0) == 0)
		setpriority(PRIO_PGRP, 0, NICENESS);
	jobs_init(argv[0], settings);
	if (pthread_create(&watcher, NULL, watch_for_cancel, NULL) != 0)
		return EXIT_FAILURE;

	for (;;)
	{
		size_t kept = 0;

		clients = resize_array(clients, count + 1, sizeof *clients);
		sockets = resize_array(sockets, count + 1, sizeof *sockets);
		for (size_t i = 0; i <= count; i++)
			sockets[i] = (struct pollfd){i < count ? clients[i].socket : LISTENER_FD, POLLIN, 0};
		if (poll(sockets, count + 1, IDLE_EXIT_MS) == 0)
			_Exit(EXIT_SUCCESS);

		for (size_t i = 0; i < count; i++)
		{
			if (!sockets[i].revents || serve(&clients[i]))
				clients[kept++] = clients[i];
			else
			{
				if (clients[i].buffer)
					channel_scrub(&clients[i], clients[i].mapped);
				channel_close(&clients[i]);
			}
		}
		count = kept + (sockets[count].revents && channel_accept(&clients[kept], LISTENER_FD));
	}
}
