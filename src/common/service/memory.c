#include "common/service/memory.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The widest vector load. */
#define ALIGNMENT 64

static atomic_size_t scratch_total;

static void *
checked(void *memory)
{
	if (!memory)
	{
		fprintf(stderr, "%s: out of memory\n", program_invocation_short_name);
		_Exit(EXIT_FAILURE);
	}
	return memory;
}

void *
allocate_zeroed(size_t count, size_t size)
{
	return checked(calloc(MAX(count, 1), size));
}

void *
reallocate(void *items, size_t count, size_t size)
{
	return checked(reallocarray(items, MAX(count, 1), size));
}

void *
reserve(void *items, size_t *capacity, size_t count, size_t size)
{
	if (items && count <= *capacity)
		return items;
	*capacity = MAX(MAX(count, 2 * *capacity), 16);
	return reallocate(items, *capacity, size);
}

void
free_zeroed(void *memory, size_t bytes)
{
	if (memory)
		explicit_bzero(memory, bytes);
	free(memory);
}

void *
scratch_take(Scratch *scratch, size_t bytes)
{
	if (!scratch->memory || bytes > scratch->capacity)
	{
		scratch_free(scratch);
		scratch->capacity = roundup(bytes + bytes / 4 + 1, ALIGNMENT);
		scratch->memory = checked(aligned_alloc(ALIGNMENT, scratch->capacity));
		scratch_total += scratch->capacity;
	}
	scratch->dirty = MAX(scratch->dirty, bytes);
	return scratch->memory;
}

void
scratch_scrub(Scratch *scratch)
{
	if (scratch->dirty == 0)
		scratch_free(scratch);
	else
		explicit_bzero(scratch->memory, scratch->dirty);
	scratch->dirty = 0;
}

void
scratch_free(Scratch *scratch)
{
	free_zeroed(scratch->memory, scratch->dirty);
	scratch_total -= scratch->capacity;
	*scratch = (Scratch){0};
}

size_t
scratch_bytes(void)
{
	return scratch_total;
}
