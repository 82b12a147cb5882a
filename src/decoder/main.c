/*
 * facevec-decoder: decodes WebP, HEIC, AVIF, TIFF and GIF files for the one backend that started
 * it.
 *
 * Their libraries are large, start threads and cannot be interrupted. In a process of their own, a
 * crash or a hang costs that backend one error, and no other session notices.
 */
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/decoder_protocol.h"
#include "common/service/memory.h"
#include "common/service/service.h"
#include "decoder/load.h"

/* Long enough for a series of statements; an idle session should not keep a process. */
#define IDLE_EXIT_MS 10000
/* Besides an image's memory: the libraries' own data, and the stacks of their threads. */
#define OVERHEAD_BYTES ((rlim_t) 512 << 20)

static DecodeReply reply;
static jmp_buf failure;

void
host_fail(ImageFault fault, const char *cause, ...)
{
	va_list arguments;

	reply = (DecodeReply){.failed = true, .fault = fault};
	va_start(arguments, cause);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): misreported in a run on many files */
	vsnprintf(reply.cause, sizeof reply.cause, cause, arguments);
	va_end(arguments);
	longjmp(failure, 1);
}

/* A cancel ends the process. */
void
host_poll(void)
{
}

/* No signal has a handler, so a call that returns early means that the backend is gone. */
static void
receive(void *bytes, size_t count)
{
	if (recv(STDIN_FILENO, bytes, count, MSG_WAITALL) != (ssize_t) count)
		_Exit(EXIT_SUCCESS);
}

static void
answer(const void *bytes, size_t count)
{
	if (send(STDIN_FILENO, bytes, count, MSG_NOSIGNAL) != (ssize_t) count)
		_Exit(EXIT_SUCCESS);
}

static void
limit_memory(rlim_t bytes)
{
	struct rlimit limit;

	getrlimit(RLIMIT_DATA, &limit);
	limit.rlim_cur = MIN(bytes, limit.rlim_max);
	setrlimit(RLIMIT_DATA, &limit);
}

static void
decode(FormatReader reader, uint8_t *file, size_t size)
{
	if (setjmp(failure) != 0)
	{
		answer(&reply, sizeof reply);
		return;
	}

	Image image = load_image(reader, file, size);

	reply = (DecodeReply){.width = image.width,
	                      .height = image.height,
	                      .flip_x = image.orientation.flip_x,
	                      .flip_y = image.orientation.flip_y,
	                      .transpose = image.orientation.transpose};
	answer(&reply, sizeof reply);
	answer(image.pixels, (size_t) image.width * image.height);
}

int
main(int argc, char **argv)
{
	struct pollfd backend = {.fd = STDIN_FILENO, .events = POLLIN};

	(void) argc;
	confine_process(STDERR_FILENO + 1);
	/* No photo may reach a temporary file. */
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
	if (chdir("/") != 0 || !loaders_init(argv[0]))
		return EXIT_FAILURE;

	while (poll(&backend, 1, IDLE_EXIT_MS) == 1)
	{
		DecodeRequest request;

		receive(&request, sizeof request);
		limit_memory(OVERHEAD_BYTES + request.file_bytes + request.memory_limit);

		uint8_t *file = allocate_zeroed(request.file_bytes, 1);

		receive(file, request.file_bytes);
		decode(request.reader, file, request.file_bytes);
		release_image();
		free_zeroed(file, request.file_bytes);
	}
	_Exit(EXIT_SUCCESS);
}
