/* Candidates from the engine's caches of the heaps, in one request with one threshold. */
#include "postgres.h"

#include "access/parallel.h"

#include "search/source.h"

/* So many are fetched in about a millisecond, which is not worth a change of plan. */
#define FEW_CANDIDATES 1024

/*
 * A batch is asked for in slices, so that the engine scans for one while the last is verified. With
 * fewer probes than this a GPU would mostly wait for its memory.
 */
#define SMALLEST_SLICE 256
#define SLICES 4

static uint64
pages_refreshed(const Route *route)
{
	uint64 pages = 0;

	for (int i = 0; i < route->heap_count; i++)
		pages += route->mirrors[i]->pages_refreshed;
	return pages;
}

static Answers *
copy_answers(Route *route, Reply reply)
{
	Answers *answers = MemoryContextAllocHuge(CurrentMemoryContext, reply.length);
	const Candidate *end = (const Candidate *) ((const char *) answers + reply.length);

	memcpy(answers, reply.body, reply.length);
	if (route->heap_count < route->spec->heap_count)
		for (Candidate *next = answers_candidates(answers); next < end; next++)
			next->cache = route->heaps[next->cache];
	return answers;
}

/* A caller with another way to its rows would rather take it than fetch many at random. */
static uint64
most_candidates(const Route *route, Question question)
{
	const ScanSpec *spec = route->spec;

	if (spec->patience <= 0 || !spec->predicate || question.want != WANT_ALL)
		return route->budget;
	return Min(route->budget, Max(FEW_CANDIDATES, 3 * spec->patience) * question.count);
}

/* Beside other workers the engine is busy anyway, and does more with fewer passes. */
static int
slice_of(int count)
{
	return count < 2 * SMALLEST_SLICE || IsParallelWorker() ? count
	                                                        : Max(SMALLEST_SLICE, count / SLICES);
}

static SearchMessage
message_for(const Route *route, Question question)
{
	const ScanSpec *spec = route->spec;
	SearchMessage message = {.head = {.want = question.want,
	                                  .max_distance = question.max_distance,
	                                  .metric = question.metric,
	                                  .probe_count = question.count,
	                                  .cache_count = route->heap_count,
	                                  .most_candidates = most_candidates(route, question),
	                                  .takes_any = question.takes_any},
	                         .probes = question.probes};

	if (spec->predicate)
	{
		const TagCondition *condition = &spec->predicate->condition;

		message.head.step_count = condition_step_count(condition);
		message.head.member_count = condition_member_count(condition);
		message.steps = (const ConditionStep *) condition->steps.data;
		message.members = (const int64 *) condition->members.data;
	}
	return message;
}

static void
ask_for_next_slice(Route *route, Question question, int answered)
{
	question.probes += answered * value_bytes(route->spec->shape);
	question.count = slice_of(question.count - answered);
	route->early = question;
	mirror_search_early(route->mirrors, message_for(route, question));
}

static Answers *
propose(Route *route, Question question)
{
	Question slice = question;
	uint64 refreshed = pages_refreshed(route);

	slice.count = question.probes == route->early.probes ? Min(question.count, route->early.count)
	                                                     : slice_of(question.count);

	Reply reply = mirror_search(route->mirrors, message_for(route, slice));
	Answers *answers = reply.status == STATUS_SUCCESS ? copy_answers(route, reply) : NULL;

	link_scrub(SERVICE_ENGINE);
	route->report->pages_refreshed += pages_refreshed(route) - refreshed;
	route->engine_failed = !answers && reply.status != STATUS_TOO_LARGE;
	if (answers)
	{
		route->cached_rows = answers->head.rows_scanned;
		report_path(route->report, answers->head.on_gpu ? PATH_GPU : PATH_CPU);
		if (answers->head.answered == (uint32) slice.count && slice.count < question.count)
			ask_for_next_slice(route, question, slice.count);
	}
	return answers;
}

const Source engine_source = {propose, open_heap_rows};
