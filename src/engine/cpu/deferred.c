#include "engine/cpu/deferred.h"

#include <stdatomic.h>

#include "engine/base/pool.h"
#include "engine/base/working.h"

/* The rows of a smaller shard are in the processor's caches, and cheap to follow up. */
#define FEWEST_ROWS (32 << 10)

/* When the lists are full the threshold has mostly fallen, and little more would be gained. */
#define BYTES_PER_ROW 2
#define MOST_BYTES ((size_t) 8 << 20)
#define BYTES_PER_LIST 512

/* Lists that take a thread some tens of microseconds. */
#define PIECE_LISTS 16

static struct
{
	Scratch scratch;
	char *memory;
	size_t capacity;
	DeferredBlock **lists;
	size_t most_lists;
	atomic_size_t used;
	atomic_size_t list_count;
} deferred;

void
deferred_begin(const ShardSearch *search)
{
	size_t rows = (size_t) search->shard.tiles * search->shard.layout.tile_rows;
	size_t room = (working_room() + deferred.scratch.capacity) / 4;

	deferred.used = deferred.list_count = deferred.capacity = deferred.most_lists = 0;
	if (search->probes->count > 1 || search->is_cut || rows < FEWEST_ROWS ||
	    search->shard.layout.shape.element == ELEMENT_HASH)
		return;
	deferred.most_lists = MIN(MIN(rows * BYTES_PER_ROW, MOST_BYTES), room) / BYTES_PER_LIST;
	deferred.capacity = deferred.most_lists * BYTES_PER_LIST;
	deferred.memory =
		scratch_take(&deferred.scratch, deferred.capacity + deferred.most_lists * sizeof(void *));
	deferred.lists = (DeferredBlock **) (deferred.memory + deferred.capacity);
}

/* A threshold that is still the search's own limit may never fall. */
bool
is_deferring(const ShardSearch *search)
{
	return deferred.used < deferred.capacity && deferred.list_count < deferred.most_lists &&
	       collector_threshold(search->collectors) < search->probes->probes->limit;
}

DeferredBlock *
deferred_add(const ScanBlock *block, size_t rows)
{
	size_t bytes = round_up(sizeof(DeferredBlock) + rows * sizeof(DeferredRow), CHUNK_BYTES);
	size_t at = atomic_fetch_add(&deferred.used, bytes);

	if (at + bytes > deferred.capacity)
		return NULL;

	size_t number = atomic_fetch_add(&deferred.list_count, 1);
	DeferredBlock *list = (DeferredBlock *) (deferred.memory + at);

	if (number >= deferred.most_lists)
		return NULL;
	*list = (DeferredBlock){*block, 0};
	list->block.chosen = NULL;
	return deferred.lists[number] = list;
}

static void
finish_lists(void *context, size_t begin, size_t end)
{
	void (**finish)(const DeferredBlock *) = context;

	for (size_t number = begin; number < end; number++)
		(*finish)(deferred.lists[number]);
}

void
deferred_end(void (*finish)(const DeferredBlock *))
{
	parallel_for(MIN(deferred.list_count, deferred.most_lists), PIECE_LISTS, finish_lists, &finish);
}

void
deferred_scrub(void)
{
	scratch_scrub(&deferred.scratch);
}
