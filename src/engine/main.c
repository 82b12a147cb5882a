/* facevec-engine: holds the caches and finds each probe's candidates. */
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>

#include "engine/serve/server.h"
#include "common/channel.h"

int
main(int argc, char **argv)
{
	ServiceSettings settings = service_start(argc, argv);
	sigset_t endings;

	/* The postmaster signals the worker's whole process group. */
	signal(SIGHUP, SIG_IGN);
	sigemptyset(&endings);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, NULL);

	bool clean = server_run(&settings, LISTENER_FD, HEARTBEAT_FD, signalfd(-1, &endings, 0));
	return clean ? EXIT_SUCCESS : EXIT_FAILURE;
}
