/* Joins two relations: the rows of one are searched for in the other. */
#include "postgres.h"

#include <math.h>

#include "join/batch.h"
#include "join/join_state.h"
#include "join/threshold_check.h"

static void
note_row(void *spec, uint32 index, const Row *probe, StringInfo note)
{
	row_write(spec, probe, note);
}

static void
find_pairs(Task *task, StringInfo result)
{
	for (const BatchProbe *probe; (probe = batch_next_probe(task, result));)
		for (Match *match; (match = search_next(probe->search, INFINITY)); pfree(match))
		{
			Row row = {.heap = match->heap, .root = match->root, .outputs = match->outputs};

			append_record(result, match->distance);
			appendBinaryStringInfoNT(result, probe->note, probe->note_length);
			row_write(task->store->spec, &row, result);
		}
}

CREW_JOB(cross_join_job, find_pairs);

/* The larger side is searched, unless that would take a query for each probe. */
static bool
searches_a(const Members *a, const Members *b)
{
	bool a_is_query = a->store->spec->open_query, b_is_query = b->store->spec->open_query;

	return a_is_query == b_is_query ? a->serials.count > b->serials.count : b_is_query;
}

void
cross_join_start(FaceJoin *join)
{
	const JoinRequest *request = &join->request;

	members_list(join->a, 0);
	members_list(join->b, 0);
	join->b_comes_first = searches_a(join->a, join->b);

	const Members *probes = join->b_comes_first ? join->b : join->a;
	const Members *searched = join->b_comes_first ? join->a : join->b;
	Batches *batches = palloc(sizeof *batches);

	*batches = (Batches){.probes = probes->store,
	                     .metric = request->metric,
	                     .rows_needed = WANT_ALL,
	                     .max_distance = request->max_distance,
	                     .write_note = note_row,
	                     .source = probes->store->spec,
	                     .shows_progress = true};
	if (probes->serials.count > 0 && searched->serials.count > 0)
	{
		check_same_shape(request->a.spec, request->b.spec);

		RowSample a = sample_serials(join->a->store, join->a->serials);
		RowSample b = sample_serials(join->b->store, join->b->serials);

		check_threshold(request, &a, &b, a.rows * b.rows);
		batches->serials = probes->serials;
	}
	join->crew = batches_begin(batches, &cross_join_job, searched->store, &join->report);
}
