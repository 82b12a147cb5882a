/* One route's candidates for the current probe, in order of bound, asked for in growing rounds. */
#ifndef FACEVEC_SEARCH_STREAM_H
#define FACEVEC_SEARCH_STREAM_H

#include "search/source.h"

typedef struct CandidateStream
{
	Route route;

	/* The current probe's. */
	const Candidate *next;
	const Candidate *end;
	const Candidate *round_end; /* past the later probes' candidates too */
	double beyond;              /* no row that is not a candidate is nearer than this */
	uint64 round_size;
	uint64 passed;  /* candidates that proved visible and passed the predicate */
	Answers *extra; /* a further round for it alone */

	/* One round that the current probe shares with the next ones. */
	Answers *shared;
	uint32 shared_used;
	const Candidate *shared_next;
	const Candidate *shared_end;
	uint64 shared_size;
	bool shared_repeated;
	int probes_served;
	int shortfalls;
} CandidateStream;

/* Forgets the probes of an earlier start. */
extern void stream_reset(CandidateStream *stream, uint64 rows_needed, bool takes_any);

/* `question` has the current probe and all that follow; its `want` is the stream's to choose. */
extern void stream_next_probe(CandidateStream *stream, Question question);

/* Another round for the current probe, of which the consumer has had `returned` rows. */
extern void stream_more(CandidateStream *stream, Question question, uint64 rows_needed,
                        uint64 returned);

/* No row that the stream has yet to name is nearer than this. */
static inline double
stream_frontier(const CandidateStream *stream)
{
	return stream->next < stream->end ? Min(stream->next->bound, stream->beyond) : stream->beyond;
}

#endif
