/* Candidates from the engine's cache of a heap. */
#include "postgres.h"

#include "mirror/mirror.h"
#include "search/source.h"

static Answers *
propose(Route *route, Question question)
{
	Mirror *mirror = route->spec->heaps[route->heap].mirror;
	SearchRequest request = {.key = mirror->key,
	                         .stamp = mirror->stamp,
	                         .want = question.want,
	                         .max_distance = question.max_distance,
	                         .metric = question.metric,
	                         .probes = question.count};
	uint64 refreshed = mirror->pages_refreshed;
	Reply reply = mirror_call(mirror, OP_SEARCH, &request, sizeof request, question.probes,
	                          question.count * value_bytes(route->spec->shape));
	Answers *answers = NULL;

	route->report->pages_refreshed += mirror->pages_refreshed - refreshed;
	route->engine_failed = reply.status != STATUS_SUCCESS && reply.status != STATUS_TOO_LARGE;
	if (reply.status == STATUS_SUCCESS)
	{
		answers = MemoryContextAllocHuge(CurrentMemoryContext, reply.length);
		memcpy(answers, reply.body, reply.length);
		route->cached_rows = answers->head.rows_scanned;
		report_path(route->report, answers->head.on_gpu ? PATH_GPU : PATH_CPU);
	}
	link_scrub(SERVICE_ENGINE);
	return answers;
}

const Source engine_source = {propose, open_heap_rows};
