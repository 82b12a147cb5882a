#include "engine/base/working.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/service/memory.h"

/* Holds some 16,000 candidates, so that others' large answers never refuse a small one. */
#define LEAST_ROOM ((size_t) 1 << 20)

static atomic_size_t reserved, allowed;

void
working_charge(size_t old_bytes, size_t new_bytes)
{
	assert(reserved >= old_bytes);
	if (new_bytes != old_bytes)
		reserved += new_bytes - old_bytes;
}

void *
working_reserve(void *items, size_t *capacity, size_t count, size_t size)
{
	size_t before = *capacity;

	items = reserve(items, capacity, count, size);
	working_charge(before * size, *capacity * size);
	return items;
}

void
working_free(void *items, size_t capacity, size_t size)
{
	working_charge(capacity * size, 0);
	free(items);
}

size_t
working_bytes(void)
{
	return reserved + scratch_bytes();
}

size_t
working_room(void)
{
	size_t used = working_bytes(), most = allowed;
	return MAX(most - MIN(used, most), LEAST_ROOM);
}

void
working_allow(size_t bytes)
{
	allowed = bytes;
}
