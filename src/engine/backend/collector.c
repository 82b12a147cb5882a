#include "engine/backend/collector.h"

#include <assert.h>
#include <stdlib.h>

#include "common/service/memory.h"
#include "engine/base/working.h"

/* What a collector keeps between passes: enough for a usual search, and 12 MB for all of them. */
#define KEPT_ROWS 256

/* Up to here insertion sorts faster than four passes over 256 counters. */
#define FEW_ROWS 64

static void
set_threshold(Collector *collector, float threshold)
{
	__atomic_store(&collector->threshold, &threshold, __ATOMIC_RELAXED);
}

void
collector_trim(Collector *collector)
{
	if (collector->capacity > KEPT_ROWS)
		collector_free(collector);
}

void
collector_reset(Collector *collector, const PreparedProbe *probe, size_t quota)
{
	collector->lock = (pthread_mutex_t) PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
	collector->threshold = probe->limit;
	collector->overflowed = false;
	collector->want = probe->want;
	collector->quota = quota;
	collector->upper_count = 0;
	collector->count = 0;
}

/* Moves the values below `pivot` to the front, without a branch, and returns their number. */
static size_t
partition(float *values, size_t count, float pivot)
{
	size_t below = 0;

	for (size_t i = 0; i < count; i++)
	{
		float value = values[i];

		values[i] = values[below];
		values[below] = value;
		below += value < pivot;
	}
	return below;
}

/* Moves the `rank` + 1 smallest values to the front, and returns the largest of them. */
static float
select_smallest(float *values, size_t count, size_t rank)
{
	assert(rank < count);
	for (uint64_t draw = count;;)
	{
		/* Knuth's linear congruential generator. Any pivot gives the same result. */
		draw = draw * 6364136223846793005u + 1;

		float pivot = values[(draw >> 32) * count >> 32];
		size_t below = partition(values, count, pivot);

		if (rank < below)
		{
			count = below;
			continue;
		}
		/* Nothing is below the pivot: its equals must go too, or the loop would not end. */
		if (below == 0 && (below = partition(values, count, nextafterf(pivot, INFINITY))) > rank)
			return pivot;
		values += below;
		count -= below;
		rank -= below;
	}
}

static void
tighten(Collector *collector)
{
	assert(collector->want > 0 && !collector->overflowed);
	set_threshold(collector,
	              select_smallest(collector->uppers, collector->upper_count, collector->want - 1));
	collector->upper_count = collector->want;
}

/*
 * The threshold is lowered each time a sixteenth of `want` new bounds have come. A heap would lower
 * it for each row, but would pass its cache lines from thread to thread as often.
 */
static void
note_upper(Collector *collector, float upper)
{
	if (collector->want == UINT32_MAX || !(upper < collector->threshold))
		return;
	collector->uppers = working_reserve(collector->uppers, &collector->upper_capacity,
	                                    collector->upper_count + 1, sizeof(float));
	collector->uppers[collector->upper_count++] = upper;
	if (collector->upper_count >= collector->want + collector->want / 16)
		tighten(collector);
}

void
collector_give_up(Collector *collector)
{
	collector->overflowed = true;
	collector->count = 0;
	set_threshold(collector, -INFINITY);
}

static void
prune(Collector *collector)
{
	size_t kept = 0;
	for (size_t i = 0; i < collector->count; i++)
		if (collector->rows[i].lower <= collector->threshold)
			collector->rows[kept++] = collector->rows[i];
	collector->count = kept;
	if (kept > collector->quota)
		collector_give_up(collector);
}

void
collector_add(Collector *collector, const Refined *rows, size_t count)
{
	pthread_mutex_lock(&collector->lock);
	for (const Refined *row = rows; row < rows + count; row++)
	{
		if (collector->count == collector->capacity)
		{
			prune(collector);
			collector->rows = working_reserve(collector->rows, &collector->capacity,
			                                  collector->count * 3 / 2 + 1, sizeof(Refined));
		}
		if (row->lower <= collector->threshold)
		{
			collector->rows[collector->count++] = *row;
			note_upper(collector, row->upper);
		}
	}
	pthread_mutex_unlock(&collector->lock);
}

static void
insertion_sort(Refined *rows, size_t count)
{
	for (size_t i = 1; i < count; i++)
	{
		Refined row = rows[i];
		size_t at = i;
		for (; at > 0 && rows[at - 1].lower > row.lower; at--)
			rows[at] = rows[at - 1];
		rows[at] = row;
	}
}

/* On ten thousand rows qsort() takes longer than a GPU's whole search. */
static void
radix_sort(Refined *rows, size_t count)
{
	Refined *spare = reallocate(NULL, count, sizeof(Refined));

	for (int shift = 0; shift < 32; shift += 8)
	{
		const Refined *source = shift % 16 ? spare : rows;
		Refined *target = shift % 16 ? rows : spare;
		size_t starts[257] = {0};

		for (size_t i = 0; i < count; i++)
			starts[1 + (ordered_key(source[i].lower) >> shift & 0xFF)]++;
		for (size_t digit = 1; digit < 256; digit++)
			starts[digit] += starts[digit - 1];
		for (size_t i = 0; i < count; i++)
			target[starts[ordered_key(source[i].lower) >> shift & 0xFF]++] = source[i];
	}
	free(spare);
}

void
collector_finish(Collector *collector)
{
	if (collector->upper_count >= collector->want && !collector->overflowed)
		tighten(collector);
	prune(collector);
	(collector->count <= FEW_ROWS ? insertion_sort : radix_sort)(collector->rows, collector->count);
}

void
collector_free(Collector *collector)
{
	working_free(collector->uppers, collector->upper_capacity, sizeof(float));
	working_free(collector->rows, collector->capacity, sizeof(Refined));
	*collector = (Collector){0};
}
