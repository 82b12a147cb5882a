#include "engine/cache/history.h"

#include "engine/base/pool.h"

/* Beyond this the oldest is forgotten, which costs that table one more load. */
#define MOST_ABSENCES 1024

/*
 * A load costs about four scans. So a table comes back at another's cost only after twice as many
 * searches in a row during which the other had none, and not on one burst of concurrent searches.
 */
#define ASKS_TO_RETURN 8
#define SHORTEST_IDLE_SECONDS 1.0

/* A table can lose rows and keep its length, so its size is measured again after this long. */
#define MEMORY_SECONDS 300.0

typedef struct Absence
{
	CacheKey key;
	double since; /* 0 for an unused entry */
	size_t rows;
	uint32_t blocks;
	uint32_t failures;
	uint32_t ask_count;
	double asks[ASKS_TO_RETURN]; /* a ring */
} Absence;

static Absence absences[MOST_ABSENCES];

static Absence *
find_absence(const CacheKey *key)
{
	for (Absence *absence = absences; absence < absences + MOST_ABSENCES; absence++)
		if (absence->since > 0 && memcmp(&absence->key, key, sizeof *key) == 0)
			return absence;
	return NULL;
}

static Absence *
new_absence(const CacheKey *key)
{
	Absence *oldest = absences;

	for (Absence *absence = absences; absence < absences + MOST_ABSENCES; absence++)
		oldest = absence->since < oldest->since ? absence : oldest;
	*oldest = (Absence){.key = *key};
	return oldest;
}

/* One failure may be chance. From the second on, the pause doubles. */
static double
pause_after(uint32_t failures)
{
	return failures < 2 ? 0 : fmin(exp2(failures - 2), MEMORY_SECONDS);
}

Forecast
history_ask(const CacheKey *key, uint32_t table_blocks)
{
	Absence *absence = find_absence(key);
	double now = seconds_now();

	if (!absence)
		return (Forecast){.idle_since = INFINITY};
	absence->asks[absence->ask_count++ % ASKS_TO_RETURN] = now;

	double age = now - absence->since;
	double shrunk = fmin((double) table_blocks / MAX(absence->blocks, 1), 1);
	double earliest_ask = absence->asks[absence->ask_count % ASKS_TO_RETURN];

	return (Forecast){
		.refused = age < pause_after(absence->failures),
		.rows = age < MEMORY_SECONDS ? (size_t) ((double) absence->rows * shrunk) : 0,
		.idle_since = fmin(earliest_ask, now - SHORTEST_IDLE_SECONDS),
	};
}

void
history_add(const Cache *cache, bool unforeseen)
{
	Absence *absence = find_absence(&cache->key) ?: new_absence(&cache->key);

	absence->since = seconds_now();
	absence->rows = MAX(cache->expected_rows, cache->map.row_count);
	absence->blocks = cache->table_blocks;
	absence->failures += unforeseen;
}

void
history_forget(const CacheKey *key)
{
	Absence *absence = find_absence(key);

	if (absence)
		absence->since = 0;
}

void
history_forget_matching(const CacheFilter *filter)
{
	for (Absence *absence = absences; absence < absences + MOST_ABSENCES; absence++)
		if (!filter || filter_matches(filter, &absence->key))
			absence->since = 0;
}
