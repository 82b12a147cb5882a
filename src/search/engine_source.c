/* Candidates from the engine's caches of the heaps, in one request with one threshold. */
#include "postgres.h"

#include "search/source.h"

/* So many are fetched in about a millisecond, which is not worth a change of plan. */
#define FEW_CANDIDATES 1024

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

static Answers *
propose(Route *route, Question question)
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

	uint64 refreshed = pages_refreshed(route);
	Reply reply = mirror_search(route->mirrors, message);
	Answers *answers = reply.status == STATUS_SUCCESS ? copy_answers(route, reply) : NULL;

	link_scrub(SERVICE_ENGINE);
	route->report->pages_refreshed += pages_refreshed(route) - refreshed;
	route->engine_failed = !answers && reply.status != STATUS_TOO_LARGE;
	if (answers)
	{
		route->cached_rows = answers->head.rows_scanned;
		report_path(route->report, answers->head.on_gpu ? PATH_GPU : PATH_CPU);
	}
	return answers;
}

const Source engine_source = {propose, open_heap_rows};
