#include "postgres.h"

#include <math.h>

#include "utils/memutils.h"

#include "search/filter.h"
#include "search/source.h"
#include "settings.h"

/* Counting this many index entries in vain costs some 20 us; fetching them, about one search. */
#define FIRST_NARROWING_LIMIT 1000
#define FEW_PAGES 4

/* A row fetched at random costs this many that are scanned, or this many that a filter rejects. */
#define FETCH_COST 4
#define FILTERED_FETCH_COST 16

/*
 * With m of n rows passing, the engine needs about k n / m fetches and an index needs m. Nobody
 * knows m, so the index is tried with a limit that grows as the engine's answers fall short.
 */
static void
try_narrowing(Source *source, const Question *question)
{
	Target *target = source->target;
	const Part *part = &target->parts[source->part];
	bool engine_is_forced = device_setting == DEVICE_GPU || device_setting == DEVICE_CPU;
	size_t limit = FIRST_NARROWING_LIMIT + Min(question->want, (uint64) part->blocks);

	if (question->repeated)
		limit += FIRST_NARROWING_LIMIT;
	else if (engine_is_forced)
		return;
	if (source->narrowed || limit <= source->narrowing_limit || part->blocks <= FEW_PAGES)
		return;
	source->narrowing_limit = limit;
	source->narrowed = filter_roots(target, part, limit, &source->narrowed_count);
}

static bool
scan_is_cheaper(const Source *source, const Question *question)
{
	uint64 cost = source->target->filter ? FILTERED_FETCH_COST : FETCH_COST;

	if (device_setting != DEVICE_AUTO || question->max_distance != INFINITY)
		return false;
	return question->want == WANT_ALL ||
	       (source->cached_rows > 0 && question->want > source->cached_rows / cost);
}

/* NULL if the engine cannot answer. */
static Answers *
engine_answer(Source *source, Mirror *mirror, const Question *question, SearchReport *report)
{
	SearchRequest request = {.key = mirror->key,
	                         .stamp = mirror->stamp,
	                         .want = question->want,
	                         .max_distance = question->max_distance,
	                         .metric = question->metric,
	                         .probes = question->count};
	uint64 refreshed = mirror->pages_refreshed;
	Reply reply = mirror_call(mirror, OP_SEARCH, &request, sizeof request, question->probes,
	                          question->count * dims_bytes(source->target->dims));

	report->pages_refreshed += mirror->pages_refreshed - refreshed;
	if (reply.status != STATUS_SUCCESS)
	{
		source->engine_failed = reply.status != STATUS_TOO_LARGE;
		link_scrub(SERVICE_ENGINE);
		return NULL;
	}

	Answers *answers = MemoryContextAllocHuge(CurrentMemoryContext, reply.length);

	memcpy(answers, reply.body, reply.length);
	link_scrub(SERVICE_ENGINE);
	source->cached_rows = answers->head.rows_scanned;
	report->path = Max(report->path, answers->head.on_gpu ? PATH_GPU : PATH_CPU);
	return answers;
}

Answers *
source_answer(Source *source, Question question, SearchReport *report)
{
	Mirror *mirror = NULL;
	Answers *answers = NULL;

	if (source->target->filter)
		try_narrowing(source, &question);
	if (!source->narrowed && !source->engine_failed && !scan_is_cheaper(source, &question))
		mirror = target_mirror(source->target, source->part, question.count);
	if (mirror)
		answers = engine_answer(source, mirror, &question, report);
	if (!answers)
		answers = local_answer(source, question);

	report->rounds++;
	report->rows_scanned += answers->head.rows_scanned * answers->head.answered;
	return answers;
}
