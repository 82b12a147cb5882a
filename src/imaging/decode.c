/* Hosts the code in image/pixels on each thread. Why an image failed is for the backend to say. */
#include "imaging/decode.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "common/pixels/host.h"

#define MAX_BYTES_PER_IMAGE (8 << 20)

/* Memory, a deferred call, or both. */
typedef struct Holding
{
	struct Holding *earlier;
	void (*call)(void *);
	void *argument;
	size_t bytes;
	max_align_t memory[];
} Holding;

static _Thread_local Holding *latest;
static _Thread_local size_t bytes_held;
static _Thread_local jmp_buf failure;

void *
host_alloc(size_t bytes)
{
	Holding *holding =
		bytes_held + bytes <= MAX_BYTES_PER_IMAGE ? malloc(sizeof *holding + bytes) : NULL;

	if (!holding)
		longjmp(failure, 1);
	*holding = (Holding){.earlier = latest, .bytes = bytes};
	latest = holding;
	bytes_held += bytes;
	return holding->memory;
}

void
host_defer(void (*call)(void *), void *argument)
{
	host_alloc(0);
	latest->call = call;
	latest->argument = argument;
}

/* A cancel ends the process. */
void
host_poll(void)
{
}

void
host_fail(ImageFault fault, const char *cause, ...)
{
	(void) fault;
	(void) cause;
	longjmp(failure, 1);
}

static void
release_holdings(void)
{
	while (latest)
	{
		Holding *holding = latest;

		latest = holding->earlier;
		if (holding->call)
			holding->call(holding->argument);
		explicit_bzero(holding->memory, holding->bytes);
		free(holding);
	}
	bytes_held = 0;
}

static bool
decode_file(Bytes file, const TrainRequest *request, uint8_t *pixels)
{
	if (setjmp(failure) != 0)
		return false;

	Image image = image_decode(file);

	if (!request->resizes && !has_size(image, request->width, request->height))
		return false;
	image = image_resize(image, request->width, request->height);
	memcpy(pixels, image.pixels, (size_t) image.width * image.height);
	return true;
}

const uint8_t *
decode_pictures(const Picture *pictures, int count, TrainRequest request, uint8_t *room)
{
	int files = 0;
	int failures = 0;

	for (int i = 0; i < count; i++)
		files += pictures[i].is_file;
	if (files == 0)
		return pictures[0].bytes.data;

#pragma omp parallel for schedule(dynamic) reduction(+ : failures)
	for (int i = 0; i < count; i++)
	{
		uint8_t *image = room + (size_t) i * request.width * request.height;

		if (pictures[i].is_file)
			failures += !decode_file(pictures[i].bytes, &request, image);
		else
			memcpy(image, pictures[i].bytes.data, pictures[i].bytes.size);
		release_holdings();
	}
	return failures == 0 ? room : NULL;
}
