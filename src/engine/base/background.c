/* Errands go out through one pipe and come back through another, as pointers. */
#include "engine/base/background.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/pool.h"

/* So many pointers, and a long errand's, fit the smallest pipe, so that no write blocks. */
#define MOST_ERRANDS (PIPE_BUF / sizeof(void *) - 1)

static int to_run[2], to_run_long[2], to_finish[2];
static _Thread_local Errand *running;
static bool opened;
static size_t unfinished;

static void
send_errand(int pipe, Errand *errand)
{
	if (TEMP_FAILURE_RETRY(write(pipe, &errand, sizeof(void *))) != sizeof(void *))
		abort();
}

static Errand *
receive_errand(int pipe)
{
	Errand *errand;

	if (TEMP_FAILURE_RETRY(read(pipe, &errand, sizeof(void *))) != sizeof(void *))
		abort();
	return errand;
}

static void
run_errands(int pipe, Urgency urgency)
{
	pool_set_urgency(urgency);
	for (;;)
	{
		running = receive_errand(pipe);
		running->run(running);
		send_errand(to_finish[1], running);
	}
}

static void *
run_usual_errands(void *unused)
{
	run_errands(to_run[0], URGENCY_BACKGROUND);
	return unused;
}

static void *
run_long_errands(void *unused)
{
	run_errands(to_run_long[0], URGENCY_SPARE_TIME);
	return unused;
}

int
background_open(void)
{
	opened = opened || (pipe(to_run) == 0 && pipe(to_run_long) == 0 && pipe(to_finish) == 0 &&
	                    thread_start(run_usual_errands) && thread_start(run_long_errands));
	return opened ? to_finish[0] : -1;
}

void
background_add(Errand *errand)
{
	assert(opened);
	if (unfinished >= MOST_ERRANDS)
	{
		errand->run(errand);
		errand->finish(errand);
		return;
	}
	unfinished++;
	send_errand(to_run[1], errand);
}

void
background_add_long(Errand *errand)
{
	assert(opened);
	unfinished++;
	send_errand(to_run_long[1], errand);
}

void
background_cancel(Errand *errand)
{
	if (errand)
		__atomic_store_n(&errand->is_cancelled, true, __ATOMIC_RELAXED);
}

bool
background_is_cancelled(void)
{
	return running && __atomic_load_n(&running->is_cancelled, __ATOMIC_RELAXED);
}

void
background_finish_one(void)
{
	assert(unfinished > 0);

	Errand *errand = receive_errand(to_finish[0]);
	unfinished--;
	errand->finish(errand);
}

void
background_finish_all(void)
{
	while (unfinished > 0)
		background_finish_one();
}
