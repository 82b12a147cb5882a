/* Starts this backend's facevec-decoder, gives it files, and ends it on failure or cancel. */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/decoder_protocol.h"
#include "common/host_limits.h"
#include "common/pixels/formats.h"
#include "settings.h"

/* Several times what the largest image takes on a busy core. A decoder that needs more hangs. */
#define LONGEST_DECODING_SECONDS 120
/* With this the dynamic linker ends a program whose libraries it cannot find. */
#define EXIT_NO_LIBRARY 127

extern char **environ;

typedef enum Delivery
{
	TRANSFER_DONE,
	TRANSFER_CLOSED,
	TRANSFER_LATE,
} Delivery;

static struct
{
	pid_t pid; /* 0 if there is none */
	int socket;
	bool busy; /* from a request's first byte to its reply's last */
} decoder;

/* Returns its wait status. A process that is already exiting keeps its own. */
static int
end_decoder(void)
{
	int status = 0;

	Assert(decoder.pid > 0);
	kill(decoder.pid, SIGKILL);
	while (waitpid(decoder.pid, &status, 0) < 0 && errno == EINTR)
		continue;
	close(decoder.socket);
	memset(&decoder, 0, sizeof decoder);
	return status;
}

/* An error has interrupted the request. */
static void
end_if_busy(void *unused)
{
	if (decoder.busy)
		end_decoder();
}

/* In a container the postmaster inherits orphans, and takes a killed one for a crashed backend. */
static void
end_with_backend(int code, Datum unused)
{
	if (decoder.pid)
		end_decoder();
}

/* Its own process group keeps the server's cancel signals from it, and its output goes nowhere. */
static int
spawn(char *path, int socket)
{
	posix_spawn_file_actions_t descriptors;
	posix_spawnattr_t attributes;
	sigset_t signals;

	posix_spawn_file_actions_init(&descriptors);
	posix_spawn_file_actions_adddup2(&descriptors, socket, STDIN_FILENO);
	posix_spawn_file_actions_addopen(&descriptors, STDOUT_FILENO, DEVNULL, O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&descriptors, STDOUT_FILENO, STDERR_FILENO);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
	sigfillset(&signals);
	posix_spawnattr_setsigdefault(&attributes, &signals);

	int error =
		posix_spawn(&decoder.pid, path, &descriptors, &attributes, (char *[]){path, NULL}, environ);

	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&descriptors);
	return error;
}

static void
start_decoder(const char *format)
{
	static bool ends_with_backend;
	char *path = psprintf("%s/facevec-decoder", pkglib_path);
	int sockets[2];

	if (access(path, F_OK) != 0)
		host_fail(IMAGE_UNSUPPORTED,
		          "%s needs libvips, and facevec was built without it; install the package "
		          "libvips-dev (vips-devel on Red Hat) and build facevec again",
		          format);
	if (!ends_with_backend)
		on_proc_exit(end_with_backend, 0);
	ends_with_backend = true;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
		ereport(ERROR, (errcode_for_socket_access(), errmsg("could not create socket: %m")));

	int error = spawn(path, sockets[1]);

	close(sockets[1]);
	decoder.socket = sockets[0];
	if (error == 0)
		return;
	close(decoder.socket);
	decoder.pid = 0;
	errno = error;
	ereport(ERROR, (errcode_for_file_access(), errmsg("could not run \"%s\": %m", path)));
}

/* `event` is WL_SOCKET_WRITEABLE to send the bytes, and WL_SOCKET_READABLE to receive them. */
static Delivery
transfer(int event, void *bytes, size_t count, TimestampTz deadline)
{
	for (size_t done = 0; done < count;)
	{
		char *at = (char *) bytes + done;
		ssize_t moved = event == WL_SOCKET_READABLE
		                    ? recv(decoder.socket, at, count - done, MSG_DONTWAIT)
		                    : send(decoder.socket, at, count - done, MSG_DONTWAIT | MSG_NOSIGNAL);
		bool must_wait = moved < 0 && (errno == EAGAIN || errno == EINTR);
		long left_ms = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);

		CHECK_FOR_INTERRUPTS();
		if (moved > 0)
			done += moved;
		else if (!must_wait)
			return TRANSFER_CLOSED;
		else if (left_ms == 0)
			return TRANSFER_LATE;
		else
		{
			(void) WaitLatchOrSocket(MyLatch,
			                         event | WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
			                         decoder.socket, left_ms, PG_WAIT_EXTENSION);
			ResetLatch(MyLatch);
		}
	}
	return TRANSFER_DONE;
}

/* A file may have taken the decoder over, so nothing in its reply is trusted. */
static _Noreturn void
repeat_failure(DecodeReply *reply)
{
	reply->cause[sizeof reply->cause - 1] = '\0';
	for (char *c = reply->cause; *c; c++)
		if (*c < ' ' || *c > '~')
			*c = '?';
	decoder.busy = false;
	host_fail(reply->fault <= IMAGE_NO_MEMORY ? reply->fault : IMAGE_CORRUPT, "%s", reply->cause);
}

static Delivery
exchange(Bytes file, FormatReader reader, Image *image)
{
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LONGEST_DECODING_SECONDS * 1000L);
	DecodeRequest request = {reader, file.size, cpu_memory_limit_bytes(cpu_memory_limit_mb)};
	DecodeReply reply;

	decoder.busy = true;

	Delivery outcome = transfer(WL_SOCKET_WRITEABLE, &request, sizeof request, deadline);

	if (outcome == TRANSFER_DONE)
		outcome = transfer(WL_SOCKET_WRITEABLE, (void *) file.data, file.size, deadline);
	if (outcome == TRANSFER_DONE)
		outcome = transfer(WL_SOCKET_READABLE, &reply, sizeof reply, deadline);
	if (outcome != TRANSFER_DONE)
		return outcome;
	if (reply.failed)
		repeat_failure(&reply);
	check_image_size(reply.width, reply.height);

	size_t count = (size_t) reply.width * reply.height;
	uint8_t *pixels = host_alloc(count);

	*image =
		(Image){reply.width, reply.height, pixels, {reply.flip_x, reply.flip_y, reply.transpose}};
	outcome = transfer(WL_SOCKET_READABLE, pixels, count, deadline);
	decoder.busy = outcome != TRANSFER_DONE;
	return outcome;
}

/* One that has been idle may have ended, or be ending just now, through no fault of this file. */
static bool
has_ended(void)
{
	char byte;

	return recv(decoder.socket, &byte, 1, MSG_DONTWAIT | MSG_PEEK) >= 0;
}

Image
host_decode_apart(Bytes file, FormatReader reader, const char *format)
{
	Image image;

	if (decoder.pid && (decoder.busy || has_ended()))
		end_decoder();
	host_defer(end_if_busy, NULL);
	for (;;)
	{
		bool fresh = !decoder.pid;

		if (fresh)
			start_decoder(format);

		Delivery outcome = exchange(file, reader, &image);

		if (outcome == TRANSFER_DONE)
			return image;

		int status = end_decoder();

		if (outcome == TRANSFER_LATE)
			host_fail(IMAGE_TOO_LARGE, "The %s decoder did not finish in %d seconds", format,
			          LONGEST_DECODING_SECONDS);
		if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_LIBRARY)
			host_fail(IMAGE_UNSUPPORTED,
			          "%s needs libvips, which this host lacks; install the package libvips42 "
			          "(vips on Red Hat)",
			          format);
		if (status != 0 || fresh)
			host_fail(IMAGE_CORRUPT, "The %s decoder crashed or ran out of memory: %s", format,
			          wait_result_to_str(status));
	}
}
