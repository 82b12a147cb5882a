/*
 * The worker lives exactly as long as its service, and the next backend that needs one starts
 * another. The service touches no shared state, so its death never resets other connections.
 */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "link/shared_memory.h"
#include "link/wait.h"
#include "link/worker.h"
#include "settings.h"

#define WATCH_INTERVAL_MS 100
#define LONGEST_SILENCE_MS 60000
#define GRACE_MS 3000
#define SETTING_ARGUMENTS 4

/* Trying again to start a service takes at most a twentieth of the time. */
#define PAUSE_PER_TIME_WASTED 20
#define SHORTEST_PAUSE_MS 1000

typedef struct Services
{
	LWLock lock;
	ServiceStatus statuses[SERVICE_COUNT];
} Services;

/* A service, as its worker sees it. */
typedef struct Child
{
	Service service;
	const WorkerDuties *duties;
	char *command[SETTING_ARGUMENTS + 2];
	pid_t pid;
	int events; /* the other end of its HEARTBEAT_FD */
	bool has_spoken;
} Child;

extern char **environ;

PGDLLEXPORT void facevec_imaging_worker_main(Datum unused);

static Services *services;

static void
set_up(void *memory)
{
	shared_lock_create(&((Services *) memory)->lock);
}

static ServiceStatus *
lock_status(Service service)
{
	if (!services)
		services = shared_part(SHARED_SERVICES, sizeof(Services), set_up);
	LWLockAcquire(&services->lock, LW_EXCLUSIVE);
	return &services->statuses[service];
}

static void
unlock_status(void)
{
	LWLockRelease(&services->lock);
}

ServiceStatus
service_status(Service service)
{
	ServiceStatus copy = *lock_status(service);

	unlock_status();
	return copy;
}

void
service_failed_to_start(Service service, const char *cause, long wasted_ms)
{
	TimestampTz until = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(), Max(SHORTEST_PAUSE_MS, PAUSE_PER_TIME_WASTED * wasted_ms));
	ServiceStatus *status = lock_status(service);
	bool is_news = strncmp(status->failure, cause, sizeof status->failure - 1) != 0;

	status->failed_starts++;
	status->paused_until = until;
	strlcpy(status->failure, cause, sizeof status->failure);
	unlock_status();
	if (is_news)
		ereport(LOG_SERVER_ONLY, errmsg("%s cannot start: %s", service_name(service), cause),
		        errhidestmt(true), errhidecontext(true));
}

static void
note_started(Service service)
{
	ServiceStatus *status = lock_status(service);

	status->paused_until = 0;
	status->failure[0] = '\0';
	unlock_status();
}

const char *
service_name(Service service)
{
	return service == SERVICE_ENGINE ? "facevec-engine" : "facevec-imaging";
}

/* Base backups skip this folder's contents, and a relative path always fits. */
struct sockaddr_un
service_address(Service service)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, PG_STAT_TMP_DIR "/%s.socket",
	         service_name(service));
	return address;
}

BackgroundWorker
describe_worker(const char *type, const char *function, bool uses_database)
{
	BackgroundWorker worker = {
		.bgw_flags =
			BGWORKER_SHMEM_ACCESS | (uses_database ? BGWORKER_BACKEND_DATABASE_CONNECTION : 0),
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "$libdir/facevec",
	};

	strlcpy(worker.bgw_name, type, BGW_MAXLEN);
	strlcpy(worker.bgw_type, type, BGW_MAXLEN);
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	return worker;
}

BackgroundWorkerHandle *
register_worker(Service service)
{
	BackgroundWorker worker = describe_worker(
		"facevec worker",
		service == SERVICE_ENGINE ? "facevec_engine_worker_main" : "facevec_imaging_worker_main",
		false);
	BackgroundWorkerHandle *handle;

	snprintf(worker.bgw_name, BGW_MAXLEN, "worker of %s", service_name(service));
	return RegisterDynamicBackgroundWorker(&worker, &handle) ? handle : NULL;
}

static void
release_service(int code, Datum service)
{
	lock_status(DatumGetInt32(service))->worker = 0;
	unlock_status();
}

/* False if another worker runs the service. */
static bool
claim_service(Service service)
{
	ServiceStatus *status = lock_status(service);
	bool is_free = status->worker == 0;

	if (is_free)
		status->worker = MyProcPid;
	unlock_status();
	if (is_free)
		before_shmem_exit(release_service, Int32GetDatum(service));
	return is_free;
}

/* An error would add three lines to the log for every try. */
static void
give_up_starting(Service service, const char *cause)
{
	service_failed_to_start(service, cause, 0);
	proc_exit(0);
}

static int
listen_for_backends(Service service)
{
	struct sockaddr_un address = service_address(service);
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	unlink(address.sun_path);
	if (listener < 0 || bind(listener, (struct sockaddr *) &address, sizeof address) != 0 ||
	    chmod(address.sun_path, S_IRUSR | S_IWUSR) != 0 || listen(listener, SOMAXCONN) != 0)
		give_up_starting(service, psprintf("could not listen on \"%s\": %m", address.sun_path));
	return listener;
}

/* In the order that service_start() reads them. */
static void
format_settings(char *arguments[SETTING_ARGUMENTS])
{
	arguments[0] = pstrdup(gpus_setting);
	arguments[1] = psprintf("%d", gpu_memory_limit_mb);
	arguments[2] = psprintf("%d", cpu_memory_limit_mb);
	arguments[3] = psprintf("%d", cpu_threads_setting);
}

static bool
settings_changed(char *const started_with[SETTING_ARGUMENTS])
{
	char *now[SETTING_ARGUMENTS];
	bool changed = false;

	format_settings(now);
	for (int i = 0; i < SETTING_ARGUMENTS; i++)
	{
		changed |= strcmp(now[i], started_with[i]) != 0;
		pfree(now[i]);
	}
	return changed;
}

static void
spawn(Child *child)
{
	int listener = listen_for_backends(child->service);
	posix_spawn_file_actions_t descriptors;
	posix_spawnattr_t attributes;
	sigset_t signals;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
		give_up_starting(child->service, psprintf("could not create pipe: %m"));
	child->events = ends[0];

	/* Moved up first, in case it sits where the listener goes. */
	int moved_heartbeat = fcntl(ends[1], F_DUPFD_CLOEXEC, HEARTBEAT_FD + 1);

	posix_spawn_file_actions_init(&descriptors);
	posix_spawn_file_actions_adddup2(&descriptors, listener, LISTENER_FD);
	posix_spawn_file_actions_adddup2(&descriptors, moved_heartbeat, HEARTBEAT_FD);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
	sigfillset(&signals);
	posix_spawnattr_setsigdefault(&attributes, &signals);

	errno = posix_spawn(&child->pid, child->command[0], &descriptors, &attributes, child->command,
	                    environ);
	if (errno != 0)
		give_up_starting(child->service,
		                 errno == ENOENT
		                     ? "its executable is missing from the server's library folder"
		                     : psprintf("could not run its executable: %m"));
	close(listener);
	close(ends[1]);
	close(moved_heartbeat);
}

static bool
is_stopped(pid_t child)
{
	siginfo_t info = {0};
	return waitid(P_PID, child, &info, WSTOPPED | WNOHANG) == 0 && info.si_pid == child;
}

/* Returns false if the service has closed the pipe. It writes only whole events. */
static bool
hear_events(Child *child)
{
	ServiceEvent events[64];
	ssize_t length = read(child->events, events, sizeof events);

	if (length > 0 && !child->has_spoken)
		note_started(child->service);
	child->has_spoken |= length > 0;
	for (int i = 0; child->duties->hear && i < length / (ssize_t) sizeof *events; i++)
		child->duties->hear(&events[i]);
	return length != 0;
}

/* Returns when the service has ended or must be ended: with the reason, if it is worth logging. */
static const char *
watch(Child *child)
{
	/* Counted in wake-ups, so that a suspended machine is not taken for a hung service. */
	int silence_ms = 0;

	while (!ShutdownRequestPending)
	{
		int wait_ms = child->duties->chore ? child->duties->chore() : WATCH_INTERVAL_MS;
		int events = WaitLatchOrSocket(
			MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
			child->events, wait_ms, wait_event_for(WAIT_IN_WORKER));

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (events & WL_SOCKET_READABLE)
		{
			if (!hear_events(child))
				return NULL;
			silence_ms = 0;
		}
		else if (child->service == SERVICE_ENGINE)
			silence_ms += wait_ms;

		if (is_stopped(child->pid) || silence_ms > LONGEST_SILENCE_MS)
			return "it does not respond";
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
			if (settings_changed(child->command + 1))
				return "its settings changed";
		}
	}
	return NULL;
}

/* Gives the service a moment to zero its memory. Returns its wait status. */
static int
end_service(pid_t child)
{
	int status = 0;

	kill(child, SIGTERM);
	kill(child, SIGCONT);
	for (int waited_ms = 0; waitpid(child, &status, WNOHANG) == 0; waited_ms++)
	{
		if (waited_ms == GRACE_MS)
			kill(child, SIGKILL);
		pg_usleep(1000);
	}
	return status;
}

void
worker_run(Service service, const WorkerDuties *duties)
{
	Child child = {service, duties, {psprintf("%s/%s", pkglib_path, service_name(service))}};

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	if (!claim_service(service))
		return;
	if (duties->begin)
		duties->begin();
	format_settings(child.command + 1);
	spawn(&child);

	const char *reason = watch(&child);

	if (reason)
		ereport(LOG, errmsg("ending %s because %s", service_name(service), reason));

	int status = end_service(child.pid);

	if (status == 0 || reason || ShutdownRequestPending)
		return;
	if (child.has_spoken)
		ereport(LOG, errmsg("%s ended: %s", service_name(service), wait_result_to_str(status)));
	else
		service_failed_to_start(service, wait_result_to_str(status), 0);
}

void
facevec_imaging_worker_main(Datum unused)
{
	worker_run(SERVICE_IMAGING, &(WorkerDuties){0});
}
