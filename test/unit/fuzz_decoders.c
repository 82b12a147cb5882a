/*
 * Decodes mutations of the given files: fuzz_decoders ROUNDS FILE...
 * With -DCOVERAGE_GUIDED and -fsanitize=fuzzer, libFuzzer drives it instead.
 */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/pixels/formats.h"

#define MAX_CLEANUPS 256
#define MAX_FILE_BYTES (1 << 16)
/* Larger images and longer work only slow the run down. */
#define MAX_ALLOCATION (1 << 20)
#define MAX_POLLS 5000

static struct
{
	void (*call)(void *);
	void *argument;
} cleanups[MAX_CLEANUPS];
static int cleanup_count;
static int polls;
static long decoded;
static jmp_buf failure;

void
host_defer(void (*call)(void *), void *argument)
{
	if (cleanup_count == MAX_CLEANUPS)
		abort();
	cleanups[cleanup_count].call = call;
	cleanups[cleanup_count++].argument = argument;
}

void *
host_alloc(size_t bytes)
{
	if (bytes > MAX_ALLOCATION || cleanup_count > MAX_CLEANUPS / 2)
		longjmp(failure, 1);

	void *memory = malloc(bytes);

	host_defer(free, memory);
	return memory;
}

void
host_check_memory(size_t bytes)
{
	if (bytes > 8 * MAX_ALLOCATION)
		longjmp(failure, 1);
}

void
host_poll(void)
{
	if (++polls > MAX_POLLS)
		longjmp(failure, 1);
}

void
host_fail(ImageFault fault, const char *cause, ...)
{
	(void) fault;
	(void) cause;
	longjmp(failure, 1);
}

Image
host_decode_apart(Bytes file, FormatReader reader, const char *format)
{
	(void) file;
	(void) reader;
	host_fail(IMAGE_UNSUPPORTED, "%s", format);
}

/* Otherwise hardly any mutation of a PNG would get past its checksums. */
static void
mend_png_checksums(uint8_t *file, size_t size)
{
	for (size_t at = 8, length; at + 12 <= size && file[1] == 'P'; at += 12 + length)
	{
		length = read_unsigned(file + at, 4, true);
		if (length > size - at - 12)
			break;

		uint32_t crc = htonl(crc32(0, file + at + 4, 4 + length));

		memcpy(file + at + 8 + length, &crc, sizeof crc);
	}
}

/* The copy has the exact size, so that the sanitizer sees a read past its end. */
int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *file = memcpy(malloc(size), data, size);

	mend_png_checksums(file, size);
	polls = 0;
	if (setjmp(failure) == 0)
	{
		Image image = image_decode((Bytes){file, size});

		image_hash(image, difference_hash);
		decoded++;
	}
	while (cleanup_count > 0)
	{
		cleanup_count--;
		cleanups[cleanup_count].call(cleanups[cleanup_count].argument);
	}
	free(file);
	return 0;
}

#ifndef COVERAGE_GUIDED
static void
try_mutation(const uint8_t *file, size_t size)
{
	static const uint8_t edges[] = {0, 1, 2, 0x7f, 0x80, 0xff, '#', ' ', '9'};
	size_t kept = lrand48() % 4 ? size : 1 + lrand48() % size;
	uint8_t *copy = memcpy(malloc(kept), file, kept);

	for (long changes = lrand48() % 4; changes > 0; changes--)
	{
		size_t reach = lrand48() % 2 && kept > 64 ? 64 : kept; /* headers matter most */

		copy[lrand48() % reach] = lrand48() % 2 ? lrand48() : edges[lrand48() % sizeof edges];
	}
	LLVMFuzzerTestOneInput(copy, kept);
	free(copy);
}

int
main(int argc, char **argv)
{
	static uint8_t file[MAX_FILE_BYTES];

	srand48(1);
	for (int i = 2; i < argc; i++)
	{
		FILE *stream = fopen(argv[i], "rb");
		size_t size = stream ? fread(file, 1, sizeof file, stream) : 0;

		if (!stream || fclose(stream) != 0 || size == 0)
			return EXIT_FAILURE;
		for (long round = strtol(argv[1], NULL, 10); round > 0; round--)
			try_mutation(file, size);
	}
	printf("%ld\n", decoded);
	return EXIT_SUCCESS;
}
#endif
