/*
 * Unlike an OpenMP team, this pool never waits for a thread that took no work. That matters on a
 * database server, where the cores are busy and a thread may not run for milliseconds.
 */
#include "engine/base/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "common/service/memory.h"

#define SPIN_SECONDS 100e-6

static struct
{
	Task task;
	void *context;
	size_t count;
	size_t grain;
	unsigned pieces;
	atomic_uint unclaimed; /* a claim keeps the fields above from changing */
	atomic_uint unfinished;
	atomic_int sleepers;
	int threads;
} pool = {.threads = 1};

double
seconds_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + 1e-9 * (double) now.tv_nsec;
}

static bool
run_one_piece(void)
{
	unsigned left = atomic_load(&pool.unclaimed);
	while (left > 0 && !atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1))
		continue;
	if (left == 0)
		return false;

	size_t begin = (pool.pieces - left) * pool.grain;
	pool.task(pool.context, begin, MIN(begin + pool.grain, pool.count));
	atomic_fetch_sub(&pool.unfinished, 1);
	return true;
}

static void *
work(void *unused)
{
	double last_work = 0;
	for (;;)
	{
		if (run_one_piece())
			last_work = seconds_now();
		else if (seconds_now() - last_work < SPIN_SECONDS)
			sched_yield();
		else
		{
			atomic_fetch_add(&pool.sleepers, 1);
			syscall(SYS_futex, &pool.unclaimed, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
			atomic_fetch_sub(&pool.sleepers, 1);
		}
	}
	return unused;
}

void
pool_start(int threads)
{
	pthread_t thread;
	while (pool.threads < threads && pthread_create(&thread, NULL, work, NULL) == 0)
	{
		pthread_detach(thread);
		pool.threads++;
	}
}

int
pool_threads(void)
{
	return pool.threads;
}

void
parallel_for(size_t count, size_t grain, Task task, void *context)
{
	if (count <= grain)
	{
		task(context, 0, count);
		return;
	}
	pool.task = task;
	pool.context = context;
	pool.count = count;
	pool.grain = grain;
	pool.pieces = (count + grain - 1) / grain;
	atomic_store(&pool.unfinished, pool.pieces);
	atomic_store(&pool.unclaimed, pool.pieces);
	if (atomic_load(&pool.sleepers) > 0)
		syscall(SYS_futex, &pool.unclaimed, FUTEX_WAKE_PRIVATE, pool.pieces - 1, NULL, NULL, 0);

	while (run_one_piece())
		continue;
	while (atomic_load(&pool.unfinished) > 0)
		sched_yield();
}
