#include "postgres.h"

#include <math.h>

#include "search/query_batch.h"
#include "search/route.h"
#include "search/stream.h"

/* Estimates for very selective predicates are too unreliable to ask for more at first. */
#define MOST_EXPECTED_DISCARDS 20000

/* No table has this many rows. */
#define COUNTLESS 1e15

/*
 * When the consumer reads past its hint, nothing says how far it will go. A few thousand
 * candidates cost the engine no more than a few, so a small round leaps there, and a larger one,
 * whose cost grows with it, takes steps that waste about as much as one more pass would.
 */
#define SMALL_ROUND 128
#define LEAP 32
#define STEP 6

/* If n rows passed, the true mean is at least n - 1.2 sqrt(n) nine times in ten. */
#define PASSED_DEVIATIONS 1.2
/* If none passed, the mean is taken for this, under which that happens two times in three. */
#define MEAN_OF_NONE 0.4

/* A batch is asked again as a whole once more than one probe in this many has fallen short. */
#define TOLERATED_SHORTFALLS 16

/*
 * Candidates are verified only as needed, so a few spare ones cost the engine alone. But they would
 * keep it from stopping where any rows will do and only just enough exist.
 */
static uint64
first_round_size(uint64 rows_needed, bool discards, bool takes_any)
{
	if (rows_needed >= (uint64) COUNTLESS)
		return WANT_ALL;
	if (discards)
		return 4 * rows_needed + 16;
	return rows_needed + rows_needed / 8 + (takes_any ? 0 : 2);
}

/* Two standard deviations above the mean, so that one search in fifty needs another round. */
static uint64
rows_to_examine(uint64 rows_needed, double selectivity)
{
	double discarded =
		((double) rows_needed + 2 * sqrt((double) rows_needed)) * (1 / Min(selectivity, 1) - 1);

	return rows_needed == WANT_ALL ? rows_needed
	                               : rows_needed + (uint64) fmin(discarded, MOST_EXPECTED_DISCARDS);
}

/* A round is a pass over the table, and a candidate only a fetch: better too many than too few. */
static uint64
next_round_size(const CandidateStream *stream, uint64 rows_needed, uint64 returned)
{
	double size = (double) stream->round_size, passed = (double) stream->passed;
	double growth = size < SMALL_ROUND ? LEAP : STEP;

	if (returned < rows_needed)
	{
		double with_margin = (double) rows_needed + 3 * sqrt((double) rows_needed);

		growth = Max(2, with_margin / Max(MEAN_OF_NONE, passed - PASSED_DEVIATIONS * sqrt(passed)));
		if (passed == 0 && size >= 2 * SMALL_ROUND)
			growth = Min(growth, LEAP);
	}
	return size * growth < COUNTLESS ? (uint64) (size * growth) : WANT_ALL;
}

static void
drop(Answers **answers)
{
	if (*answers)
		pfree(*answers);
	*answers = NULL;
}

void
stream_reset(CandidateStream *stream, uint64 rows_needed, bool takes_any)
{
	const ScanSpec *spec = stream->route.spec;
	bool discards = !spec->open_query && spec->predicate && spec->predicate->selectivity < 1;

	drop(&stream->shared);
	query_batch_forget(&stream->route);
	stream->shared_size = first_round_size(rows_needed, discards, takes_any);
	if (discards)
		stream->shared_size =
			Max(stream->shared_size, rows_to_examine(rows_needed, spec->predicate->selectivity));
	stream->shared_repeated = false;
	stream->probes_served = stream->shortfalls = 0;
}

static void
serve(CandidateStream *stream, ProbeAnswer answer, const Candidate *candidates, uint64 round_size)
{
	stream->next = candidates;
	stream->end = stream->round_end = candidates + answer.count;
	stream->beyond = nextafter(answer.rest_bound, INFINITY);
	stream->round_size = round_size;
}

static void
serve_shared(CandidateStream *stream, Question question)
{
	if (!stream->shared || stream->shared_used == stream->shared->head.answered)
	{
		uint64 each = stream->shared_size == WANT_ALL ? 1 : stream->shared_size;
		uint64 fit = Min(stream->route.budget / each, MAX_PROBES_PER_REQUEST);

		question.count = Min(question.count, Max(fit, 1));
		question.want = stream->shared_size;
		question.repeated = stream->shared_repeated;
		drop(&stream->shared);
		stream->shared = route_ask(&stream->route, question);
		stream->shared_used = 0;
		stream->shared_next = stream->shared_end = answers_candidates(stream->shared);
		for (uint32 i = 0; i < stream->shared->head.answered; i++)
			stream->shared_end += stream->shared->probes[i].count;
	}
	serve(stream, stream->shared->probes[stream->shared_used++], stream->shared_next,
	      stream->shared_size);
	stream->shared_next = stream->end;
	stream->round_end = stream->shared_end;
}

void
stream_next_probe(CandidateStream *stream, Question question)
{
	route_finish_probe(&stream->route);
	drop(&stream->extra);
	stream->passed = 0;
	stream->probes_served++;
	serve_shared(stream, question);
}

void
stream_more(CandidateStream *stream, Question question, uint64 rows_needed, uint64 returned)
{
	bool goes_on = stream->route.position != NULL;

	if (stream->round_size == WANT_ALL && !goes_on)
		elog(ERROR, "a search for all rows was answered in part");
	question.want = next_round_size(stream, rows_needed, returned);
	question.repeated = true;

	/* If answers often fall short, ask again for the following probes too, in the same pass. */
	if (!goes_on && !stream->extra &&
	    ++stream->shortfalls > 2 + stream->probes_served / TOLERATED_SHORTFALLS)
	{
		drop(&stream->shared);
		stream->shared_size = question.want;
		stream->shared_repeated = true;
		stream->probes_served = stream->shortfalls = 0;
		serve_shared(stream, question);
		return;
	}
	question.count = 1;
	drop(&stream->extra);
	stream->extra = route_ask(&stream->route, question);
	serve(stream, stream->extra->probes[0], answers_candidates(stream->extra), question.want);
}
