/* facevec-engine: holds the caches and finds each probe's candidates. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "engine/serve/server.h"
#include "common/channel.h"

/* Of the address space. A stack takes 2 MB, so the stacks get a sixteenth at most. */
#define BYTES_PER_THREAD (32 << 20)

/*
 * Under `ulimit -v` or `-d` a failed malloc() would end the engine in the middle of every load. So
 * a quarter is kept for code, stacks and the backends' buffers.
 */
static void
fit_address_space(ServiceSettings *settings, int resource)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
		return;
	settings->cpu_memory_limit = MIN((rlim_t) settings->cpu_memory_limit, limit.rlim_cur / 4 * 3);
	settings->cpu_threads =
		MIN((rlim_t) settings->cpu_threads, limit.rlim_cur / BYTES_PER_THREAD + 1);
}

int
main(int argc, char **argv)
{
	ServiceSettings settings = service_start(argc, argv);
	sigset_t endings;

	/* Each further arena would reserve 64 MB, and malloc_trim() would not shrink it. */
	mallopt(M_ARENA_MAX, 1);
	fit_address_space(&settings, RLIMIT_AS);
	fit_address_space(&settings, RLIMIT_DATA);

	/* The postmaster signals the worker's whole process group. */
	signal(SIGHUP, SIG_IGN);
	sigemptyset(&endings);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, NULL);

	bool clean = server_run(&settings, LISTENER_FD, HEARTBEAT_FD, signalfd(-1, &endings, 0));
	return clean ? EXIT_SUCCESS : EXIT_FAILURE;
}
