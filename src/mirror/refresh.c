#include "postgres.h"

#include "storage/bufmgr.h"
#include "utils/timestamp.h"

#include "mirror/refresh.h"
#include "mirror/sweep.h"

/* A guess is seldom wrong, and asking what the cache lacks may wait for a whole pass. */
#define MOST_CHANGES_ON_A_GUESS 48

/* A sweep costs a buffer lookup for each page, but is shared out among workers and searches. */
#define MOST_CHANGES_IN_A_PATCH(table_blocks) Max(4096, (table_blocks) / 8)

/* At worst: ask, finish another's sweep, sweep for tags, sweep for lost changes, and patch. */
#define MOST_STEPS 8

/* Twenty times what loading a page takes. A smaller table than this loads in a moment. */
#define MICROSECONDS_A_PAGE_BETWEEN_SWAPS 100
#define FEWEST_PAGES_TO_RATION 8192

static int
count_missing_tags(const CacheState *state, const Mirror *mirror)
{
	int missing = 0;

	for (int needed = 0; needed < MAX_TAGS && mirror->tags[needed]; needed++)
	{
		int kept = 0;

		while (kept < MAX_TAGS && state->tags[kept] != mirror->tags[needed])
			kept++;
		missing += kept == MAX_TAGS;
	}
	return missing;
}

static bool
has_tags(const CacheState *state, const Mirror *mirror)
{
	return count_missing_tags(state, mirror) == 0;
}

/* Searches that need more tags between them than a cache keeps must not reload it by turns. */
static bool
would_swap_tags_too_soon(const CacheState *state, const Mirror *mirror)
{
	int missing = count_missing_tags(state, mirror);
	Watch watch;

	if (missing == 0 || state->tags[MAX_TAGS - missing] == 0 || mirror->purpose != PURPOSE_SEARCH ||
	    !changes_find(key_storage(&mirror->key), &watch))
		return false;

	int64 pages = RelationGetNumberOfBlocks(mirror->table);

	return pages >= FEWEST_PAGES_TO_RATION &&
	       GetCurrentTimestamp() < watch.renewed + pages * MICROSECONDS_A_PAGE_BETWEEN_SWAPS;
}

bool
state_serves(const CacheState *state, const Mirror *mirror)
{
	Assert(mirror->stamp > 0);
	return state->stamp >= mirror->stamp && has_tags(state, mirror);
}

static bool
list_changes(const Mirror *mirror, const CacheState *state, bool is_guess, ChangedBlocks *changed)
{
	if (state->stamp == 0 || state->sweep != 0 || !has_tags(state, mirror))
		return false;

	uint32 blocks = is_guess ? 0 : RelationGetNumberOfBlocks(mirror->table);

	return changes_after(key_storage(&mirror->key), state->stamp,
	                     is_guess ? MOST_CHANGES_ON_A_GUESS : MOST_CHANGES_IN_A_PATCH(blocks),
	                     changed);
}

static Reply
take_step(Mirror *mirror, CacheState *state, bool is_guess, Request *next)
{
	ChangedBlocks changed;
	Reply reply = {STATUS_SUCCESS};

	if (list_changes(mirror, state, is_guess, &changed))
	{
		reply = patch_cache(mirror, state, changed, next);
		pfree(changed.items);
		return reply;
	}
	if (!is_guess && would_swap_tags_too_soon(state, mirror))
		return FAILED_REPLY(STATUS_NO_MEMORY, "its cache keeps as many other columns as it can");
	if (!is_guess)
		reply = sweep_table(mirror, START_OR_JOIN);
	return reply.status == STATUS_SUCCESS ? ask_state(mirror, state) : reply;
}

Reply
refresh_cache(Mirror *mirror, CacheState *state, Request *next)
{
	Reply reply = {STATUS_SUCCESS};

	for (int step = 0; !state_serves(state, mirror); step++)
	{
		bool is_gone = step > 0 && state->stamp == 0 && state->sweep == 0;

		if (is_gone && mirror->purpose == PURPOSE_UPKEEP)
			return reply;
		if (step == MOST_STEPS)
			return STALE_REPLY;
		reply = take_step(mirror, state, step == 0, next);
		if (reply.status != STATUS_SUCCESS || (next && next->is_sent))
			return reply;
	}
	return next ? link_send(SERVICE_ENGINE, next->operation, next->body, next->length) : reply;
}
