/* face_cmc: how often a probe's person is among the first so many people. */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "identify/result.h"
#include "identify/trial.h"
#include "privacy.h"

/* A search ends at the mate, which is mostly this near the top. */
#define USUAL_RANK 2

typedef struct Ranking
{
	uint64 max_rank;
	uint64 *hits; /* [max_rank]: probes by the number of other people ahead of theirs */
	uint64 serial;
} Ranking;

static bool
is_mated(const Probe *probe, void *argument)
{
	return probe->mates > 0;
}

/* Someone else at the mate's very distance counts as ahead, so no order of ties flatters. */
static void
rank_probe(Trial *trial, const Probe *probe, void *argument)
{
	Ranking *ranking = argument;
	double mate_distance = INFINITY;
	uint64 ahead = 0;
	Hit hit;

	ranking->serial++;
	while (ahead < ranking->max_rank && trial_next(trial, mate_distance, &hit))
	{
		if (hit.mate)
			mate_distance = hit.distance;
		else if (!hit.person || hit.person->mark != ranking->serial)
			ahead++;
		if (hit.person)
			hit.person->mark = ranking->serial;
	}
	if (ahead < ranking->max_rank)
		ranking->hits[ahead]++;
}

SQL_FUNCTION(face_cmc)
{
	if (PG_ARGISNULL(TRIAL_ARGUMENT) || PG_GETARG_INT64(TRIAL_ARGUMENT) < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("max_rank must be at least 1"));

	Trial *trial = trial_open(fcinfo, TASK_CMC, false);
	Ranking ranking = {Min((uint64) PG_GETARG_INT64(TRIAL_ARGUMENT), trial->gallery_people)};
	uint64 hits = 0;

	if (trial->mated == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND), errmsg("no probe has a mate in the gallery"),
		        errhint("Ranks need people with a probe and another face, under the same label."));
	ranking.hits =
		palloc_extended(ranking.max_rank * sizeof(uint64), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	trial_run(trial, (TrialPass){is_mated, rank_probe, &ranking, trial_faces_of(trial, USUAL_RANK),
	                             INFINITY});

	InitMaterializedSRF(fcinfo, 0);
	for (uint64 rank = 1; rank <= ranking.max_rank; rank++)
	{
		CHECK_FOR_INTERRUPTS();
		hits += ranking.hits[rank - 1];
		RETURN_ROW(fcinfo, {UInt64GetDatum(rank)}, share_datum(hits, trial->mated));
	}
	trial_close(trial);
	return (Datum) 0;
}
