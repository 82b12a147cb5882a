/*
 * facevec-imaging: trains eigenfaces, and projects and shrinks batches of images, a job at a time.
 *
 * It is apart from the engine so that training never holds up a search, and apart from the
 * backends so that OpenBLAS and CUDA are loaded once and cannot take the server down.
 */
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "imaging/job.h"
#include "imaging/requests.h"

/* Starting CUDA takes seconds, and keeping it takes GPU memory that caches could use. */
#define IDLE_SECONDS 300
/*
 * OpenBLAS keeps copies of its operands in buffers that no call clears, so the process ends soon
 * after it has been used. This leaves time for the next group of the same query.
 */
#define SECONDS_AFTER_OPENBLAS 1
#define WATCH_INTERVAL_US 250000
#define NICENESS 10

static atomic_int serving_socket = -1;
static atomic_uint jobs_started;

/*
 * Library calls cannot be interrupted, so a cancelled job ends the process, and waiting clients
 * try again. A job that ends by itself within one interval leaves the process running.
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

int
main(int argc, char **argv)
{
	ServiceSettings settings = service_start(argc, argv);
	double latest_exit = INFINITY;
	pthread_t watcher;

	/* Searches come first. Only a group's priority reaches the threads OpenBLAS has started. */
	if (setpgid(0, 0) == 0)
		setpriority(PRIO_PGRP, 0, NICENESS);
	jobs_init(argv[0], settings);
	if (pthread_create(&watcher, NULL, watch_for_cancel, NULL) != 0)
		return EXIT_FAILURE;

	for (ImagingClient *client;
	     (client = next_client(NULL, fmin(latest_exit, now() + IDLE_SECONDS)));)
	{
		bool trains = client->request.code == OP_TRAIN;

		jobs_started++;
		serving_socket = client->channel.socket;
		job_run(serve_request, client);
		serving_socket = -1;
		if (trains && algebra && !algebra->on_gpu)
			latest_exit = now() + SECONDS_AFTER_OPENBLAS;
	}
	_Exit(EXIT_SUCCESS);
}
