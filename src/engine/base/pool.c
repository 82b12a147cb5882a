/*
 * Unlike an OpenMP team, this pool never waits for a thread that took no work. That matters on a
 * database server, where the cores are busy and a thread may not run for milliseconds.
 */
#include "engine/base/pool.h"

#include <assert.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* About what waking a thread costs, so that the loops of one pass find the threads awake. */
#define SPIN_SECONDS 100e-6

/* The deepest task takes under half of this. The default of 8 MB adds up under `ulimit -v`. */
#define STACK_BYTES ((size_t) 2 << 20)

/* A call of parallel_for(). */
typedef struct Loop
{
	_Alignas(64) Task task;
	void *context;
	size_t count;
	size_t grain;
	unsigned pieces;
	atomic_uint unclaimed; /* a claim keeps the fields above from changing */
	atomic_uint unfinished;
} Loop;

static struct
{
	Loop loops[URGENCY_COUNT];
	atomic_uint loops_begun; /* what idle threads sleep on */
	atomic_int sleepers;
	int threads;
} pool = {.threads = 1};

static _Thread_local Loop *own_loop = &pool.loops[URGENCY_MAIN];

double
seconds_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + 1e-9 * (double) now.tv_nsec;
}

static bool
run_one_piece(Loop *loop)
{
	unsigned left = atomic_load(&loop->unclaimed);
	while (left > 0 && !atomic_compare_exchange_weak(&loop->unclaimed, &left, left - 1))
		continue;
	if (left == 0)
		return false;

	size_t begin = (loop->pieces - left) * loop->grain;
	loop->task(loop->context, begin, MIN(begin + loop->grain, loop->count));
	atomic_fetch_sub(&loop->unfinished, 1);
	return true;
}

static bool
run_most_urgent_piece(void)
{
	for (Urgency urgency = 0; urgency < URGENCY_COUNT; urgency++)
		if (run_one_piece(&pool.loops[urgency]))
			return true;
	return false;
}

static void *
work(void *unused)
{
	double last_work = 0;
	for (;;)
	{
		/* Read first: a loop that begins after the look for work then cuts the sleep short. */
		unsigned begun = atomic_load(&pool.loops_begun);

		if (run_most_urgent_piece())
			last_work = seconds_now();
		else if (seconds_now() - last_work < SPIN_SECONDS)
			sched_yield();
		else
		{
			atomic_fetch_add(&pool.sleepers, 1);
			syscall(SYS_futex, &pool.loops_begun, FUTEX_WAIT_PRIVATE, begun, NULL, NULL, 0);
			atomic_fetch_sub(&pool.sleepers, 1);
		}
	}
	return unused;
}

bool
thread_start(void *(*run)(void *) )
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	bool started = pthread_create(&thread, &attributes, run, NULL) == 0;
	pthread_attr_destroy(&attributes);
	return started;
}

void
pool_start(int threads)
{
	while (pool.threads < threads && thread_start(work))
		pool.threads++;
}

int
pool_threads(void)
{
	return pool.threads;
}

void
pool_set_urgency(Urgency urgency)
{
	own_loop = &pool.loops[urgency];
}

void
parallel_for(size_t count, size_t grain, Task task, void *context)
{
	Loop *loop = own_loop;

	assert(grain > 0);
	if (count <= grain)
	{
		task(context, 0, count);
		return;
	}
	assert(atomic_load(&loop->unfinished) == 0);
	loop->task = task;
	loop->context = context;
	loop->count = count;
	loop->grain = grain;
	loop->pieces = howmany(count, grain);
	atomic_store(&loop->unfinished, loop->pieces);
	atomic_store(&loop->unclaimed, loop->pieces);
	atomic_fetch_add(&pool.loops_begun, 1);
	if (atomic_load(&pool.sleepers) > 0)
		syscall(SYS_futex, &pool.loops_begun, FUTEX_WAKE_PRIVATE, loop->pieces - 1, NULL, NULL, 0);

	while (run_one_piece(loop))
		continue;
	while (atomic_load(&loop->unfinished) > 0)
		sched_yield();
}
