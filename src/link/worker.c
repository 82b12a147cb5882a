/*
 * The worker lives exactly as long as its service, and the next backend that needs one starts
 * another. It touches no shared state, so the service's death never resets other connections.
 */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/file.h>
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

#include "common/channel.h"
#include "link/worker.h"
#include "settings.h"

#define WATCH_INTERVAL_MS 100
#define LONGEST_SILENCE_MS 60000
#define GRACE_MS 3000
#define SETTING_ARGUMENTS 4

extern char **environ;

const char *
service_name(Service service)
{
	return service == SERVICE_ENGINE ? "facevec-engine" : "facevec-trainer";
}

char *
service_executable(Service service)
{
	return psprintf("%s/%s", pkglib_path, service_name(service));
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

BackgroundWorkerHandle *
register_worker(Service service)
{
	BackgroundWorker worker = {
		.bgw_type = "facevec worker",
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "$libdir/facevec",
		.bgw_function_name = "facevec_worker_main",
		.bgw_main_arg = Int32GetDatum(service),
	};
	BackgroundWorkerHandle *handle;

	snprintf(worker.bgw_name, BGW_MAXLEN, "worker of %s", service_name(service));
	return RegisterDynamicBackgroundWorker(&worker, &handle) ? handle : NULL;
}

/* The worker that runs a service holds an exclusive lock on this file. */
static int
open_lock_file(Service service)
{
	char *path = psprintf(PG_STAT_TMP_DIR "/%s.lock", service_name(service));
	int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);

	if (lock < 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path));
	pfree(path);
	return lock;
}

bool
worker_is_running(Service service)
{
	int lock = open_lock_file(service);
	bool running = flock(lock, LOCK_SH | LOCK_NB) != 0;

	close(lock);
	return running;
}

static int
listen_for_backends(Service service)
{
	struct sockaddr_un address = service_address(service);
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	unlink(address.sun_path);
	if (listener < 0 || bind(listener, (struct sockaddr *) &address, sizeof address) != 0 ||
	    chmod(address.sun_path, S_IRUSR | S_IWUSR) != 0 || listen(listener, SOMAXCONN) != 0)
		ereport(ERROR, errcode_for_socket_access(),
		        errmsg("could not listen on \"%s\": %m", address.sun_path));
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

/* The service takes over `listener` and `heartbeat`. */
static pid_t
spawn_service(char *const command[], int listener, int heartbeat)
{
	posix_spawn_file_actions_t descriptors;
	posix_spawnattr_t attributes;
	sigset_t signals;
	pid_t child;

	/* Moved up first, in case it sits where the listener goes. */
	int moved_heartbeat = fcntl(heartbeat, F_DUPFD_CLOEXEC, HEARTBEAT_FD + 1);

	posix_spawn_file_actions_init(&descriptors);
	posix_spawn_file_actions_adddup2(&descriptors, listener, LISTENER_FD);
	posix_spawn_file_actions_adddup2(&descriptors, moved_heartbeat, HEARTBEAT_FD);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
	sigfillset(&signals);
	posix_spawnattr_setsigdefault(&attributes, &signals);

	errno = posix_spawn(&child, command[0], &descriptors, &attributes, command, environ);
	if (errno != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not run \"%s\": %m", command[0]));
	close(listener);
	close(heartbeat);
	close(moved_heartbeat);
	return child;
}

static bool
is_stopped(pid_t child)
{
	siginfo_t info = {0};
	return waitid(P_PID, child, &info, WSTOPPED | WNOHANG) == 0 && info.si_pid == child;
}

/* Returns when the service has ended or must be ended: with the reason, if it is worth logging. */
static const char *
watch(Service service, pid_t child, int heartbeat, char *const settings[SETTING_ARGUMENTS])
{
	/* Counted in wake-ups, so that a suspended machine is not taken for a hung service. */
	int silence_ms = 0;

	while (!ShutdownRequestPending)
	{
		char beats[64];
		int events = WaitLatchOrSocket(
			MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
			heartbeat, WATCH_INTERVAL_MS, PG_WAIT_EXTENSION);

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (events & WL_SOCKET_READABLE)
		{
			if (read(heartbeat, beats, sizeof beats) == 0)
				return NULL;
			silence_ms = 0;
		}
		else if (service == SERVICE_ENGINE)
			silence_ms += WATCH_INTERVAL_MS;

		if (is_stopped(child) || silence_ms > LONGEST_SILENCE_MS)
			return "it does not respond";
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
			if (settings_changed(settings))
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
facevec_worker_main(Datum service_number)
{
	Service service = DatumGetInt32(service_number);
	char *command[SETTING_ARGUMENTS + 2] = {service_executable(service)};
	int heartbeat[2];
	int status;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	if (flock(open_lock_file(service), LOCK_EX | LOCK_NB) != 0)
		proc_exit(0);
	if (pipe2(heartbeat, O_CLOEXEC | O_NONBLOCK) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not create pipe: %m"));

	format_settings(command + 1);
	pid_t child = spawn_service(command, listen_for_backends(service), heartbeat[1]);
	const char *reason = watch(service, child, heartbeat[0], command + 1);

	if (reason)
		ereport(LOG, errmsg("ending %s because %s", service_name(service), reason));
	status = end_service(child);
	if (status != 0 && !reason && !ShutdownRequestPending)
		ereport(LOG, errmsg("%s ended: %s", service_name(service), wait_result_to_str(status)));
	proc_exit(0);
}
