#include "engine/serve/server.h"

#include <malloc.h>
#include <sched.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "engine/base/background.h"
#include "engine/base/events.h"
#include "engine/base/pool.h"
#include "engine/cache/history.h"
#include "engine/cache/layering.h"
#include "engine/cache/load.h"
#include "engine/cache/rebuild.h"
#include "engine/serve/connections.h"
#include "engine/serve/scheduler.h"
#include "engine/serve/update.h"

/* As many as can share a pass. */
#define MOST_EVENTS 256

#define CHORE_SECONDS 1.0

/* A busy client's next request comes sooner than a sleeping process wakes. */
#define SPIN_SECONDS 300e-6

/* Loads get a slice after each pass, and more up to this share of the time that the pass took. */
#define LOAD_SHARE 0.5

/* Layers are encoded while nobody asks, and otherwise for this share of the passes' time. */
#define LAYERING_SHARE 0.125

/* An event points at one of the descriptors here, or at a Client. */
typedef struct Server
{
	int poller;
	int listener;
	int stop;
	int errands;
	bool listening;
	bool stopping;
} Server;

static bool
watch(const Server *server, int *descriptor)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = descriptor};
	return epoll_ctl(server->poller, EPOLL_CTL_ADD, *descriptor, &event) == 0;
}

static bool
serve_events(Server *server, int timeout_ms)
{
	struct epoll_event events[MOST_EVENTS];
	int count = epoll_wait(server->poller, events, MOST_EVENTS, timeout_ms);
	bool called = false;

	for (int i = 0; i < count && !devices_failed(); i++)
	{
		void *owner = events[i].data.ptr;

		if (owner == &server->listener)
			called = true;
		else if (owner == &server->errands)
			background_finish_one();
		else if (owner == &server->stop || !connection_serve(owner))
			server->stopping = true;
	}
	/* Last, as it may free clients. A listener that cannot be served rests until the chores. */
	if (called && !connections_accept(server->listener, server->poller))
		server->listening = epoll_ctl(server->poller, EPOLL_CTL_DEL, server->listener, NULL) != 0;
	return count > 0;
}

static void
scrub_buffers(void)
{
	load_scrub();
	layering_scrub();
	scheduler_scrub();
	devices_scrub();
}

static void
do_chores(Server *server)
{
	report_event(EVENT_HEARTBEAT, NULL);
	caches_reap();
	rebuilds_tend();
	layering_wake();
	scrub_buffers();
	/* free() returns only the top of the heap to the system. */
	malloc_trim(0);
	server->listening = server->listening || watch(server, &server->listener);
}

static void
encode_layers_for(double seconds)
{
	static double overdrawn;
	double deadline = seconds_now() + seconds - overdrawn;

	while (seconds_now() < deadline && layering_step())
		continue;
	overdrawn = MAX(seconds_now() - deadline, 0);
}

static bool
do_work(void)
{
	double started = seconds_now();
	bool searched = !devices_failed() && scheduler_step();
	double now = seconds_now();
	bool updated = !devices_failed() && updates_step(now + LOAD_SHARE * (now - started));

	if (searched && scheduler_gains_by_layers())
		encode_layers_for(LAYERING_SHARE * (now - started));
	return searched || updated;
}

static void
shut_down(Server *server)
{
	connections_close();
	while (all_caches().count > 0)
		cache_free(all_caches().items[0]);
	background_finish_all();
	history_forget_matching(NULL);
	scrub_buffers();
	devices_close();
	close(server->poller);
}

bool
server_run(const ServiceSettings *settings, int listener, int heartbeat, int stop)
{
	Server server = {epoll_create1(0), listener, stop, background_open(), false, false};
	double last_work = 0, next_chores = 0;

	if (!watch(&server, &server.stop) || !watch(&server, &server.errands))
	{
		log_line("could not start: %m");
		return false;
	}
	events_open(heartbeat);
	devices_open(settings);
	while (!server.stopping && !devices_failed())
	{
		double now = seconds_now();
		if (now >= next_chores)
		{
			do_chores(&server);
			next_chores = now + CHORE_SECONDS;
		}

		bool idle = now - last_work > SPIN_SECONDS && !layering_step();
		bool heard = serve_events(&server, idle ? (int) ((next_chores - now) * 1000) + 1 : 0);
		if (do_work() || heard)
			last_work = seconds_now();
		else
			sched_yield();
	}
	/* Whoever connects from now on is refused, and starts a new engine. */
	close(listener);
	shut_down(&server);
	return !devices_failed();
}
