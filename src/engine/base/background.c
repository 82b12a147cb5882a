/* Errands go out through one pipe and come back through another, as pointers. */
#include "engine/base/background.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/pool.h"

/* So many pointers fit the smallest pipe, so that no write blocks. */
#define MOST_ERRANDS (PIPE_BUF / sizeof(void *))

static int to_run[2], to_finish[2];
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

static void *
run_errands(void *unused)
{
	pool_enter_background();
	for (;;)
	{
		Errand *errand = receive_errand(to_run[0]);
		errand->run(errand);
		send_errand(to_finish[1], errand);
	}
	return unused;
}

int
background_open(void)
{
	opened = opened || (pipe(to_run) == 0 && pipe(to_finish) == 0 && thread_start(run_errands));
	return opened ? to_finish[0] : -1;
}

void
background_add(Errand *errand)
{
	assert(opened);
	if (unfinished == MOST_ERRANDS)
	{
		errand->run(errand);
		errand->finish(errand);
		return;
	}
	unfinished++;
	send_errand(to_run[1], errand);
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
