#include "engine/backend/collector.h"

#include <stdlib.h>

#include "common/service/memory.h"

/* A collector keeps no more than this between passes. */
#define KEPT_ROWS 4096
#define FEW_ROWS 64

static void
set_threshold(Collector *collector, float threshold)
{
	__atomic_store(&collector->threshold, &threshold, __ATOMIC_RELAXED);
}

void
collector_reset(Collector *collector, const PreparedProbe *probe, size_t quota)
{
	if (collector->capacity > KEPT_ROWS)
		collector_free(collector);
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
	for (uint64_t draw = count;;)
	{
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
	set_threshold(collector,
	              select_smallest(collector->uppers, collector->upper_count, collector->want - 1));
	collector->upper_count = collector->want;
}

/* Selecting now and then, unlike a heap, does not pass cache lines between threads for each row. */
static void
note_upper(Collector *collector, float upper)
{
	if (collector->want == UINT32_MAX || !(upper < collector->threshold))
		return;
	collector->uppers = reserve(collector->uppers, &collector->upper_capacity,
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
			collector->rows = reserve(collector->rows, &collector->capacity,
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
	free(collector->uppers);
	free(collector->rows);
	*collector = (Collector){0};
}
