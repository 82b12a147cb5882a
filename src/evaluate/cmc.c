/* face_cmc: how often a probe's person is among the first so many people. */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "evaluate/evaluation.h"
#include "join/result.h"
#include "privacy.h"

/* A search ends at the mate, which is mostly this near the top. */
#define USUAL_RANK 2

static bool
is_mated(const Evaluation *evaluation, uint32 probe, void *argument)
{
	return evaluation->probes[probe].mates > 0;
}

/*
 * Writes how many other people are ahead of each probe's own, up to max_rank. Someone else at the
 * mate's very distance counts as ahead, so that no order of ties flatters.
 */
static void
rank_probes(Task *task, StringInfo result)
{
	for (Walk *walk; (walk = walk_next_probe(task, result));)
	{
		uint64 max_rank = *(const uint64 *) walk->parameters, ahead = 0;
		People *met = people_create(walk->labels);
		double mate_distance = INFINITY;
		Hit hit;

		while (ahead < max_rank && walk_next(walk, mate_distance, &hit))
		{
			if (hit.is_mate)
				mate_distance = hit.distance;
			else if (hit.label.isnull || people_find(met, hit.label)->gallery_faces++ == 0)
				ahead++;
		}
		append_record(result, ahead);
	}
}

CREW_JOB(rank_job, rank_probes);

SQL_FUNCTION(face_cmc)
{
	if (PG_ARGISNULL(EVALUATION_ARGUMENT) || PG_GETARG_INT64(EVALUATION_ARGUMENT) < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("max_rank must be at least 1"));

	Evaluation *evaluation = evaluation_open(fcinfo, ACTIVITY_CMC, false);
	uint64 max_rank =
		Min((uint64) PG_GETARG_INT64(EVALUATION_ARGUMENT), evaluation->gallery_people);
	uint64 *by_people_ahead =
		palloc_extended((max_rank + 1) * sizeof(uint64), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	uint64 hits = 0;

	if (evaluation->mated == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND), errmsg("no probe has a mate in the gallery"),
		        errhint("Ranks need people with a probe and another face, under the same label."));

	Crew *crew = evaluation_start(
		evaluation, (EvaluationPass){&rank_job, evaluation_faces_of(evaluation, USUAL_RANK),
	                                 INFINITY, &max_rank, sizeof max_rank, is_mated});

	for (const uint64 *ahead; (ahead = crew_next_record(crew, sizeof *ahead));)
		by_people_ahead[*ahead]++;
	crew_end(crew);

	InitMaterializedSRF(fcinfo, 0);
	for (uint64 rank = 1; rank <= max_rank; rank++)
	{
		CHECK_FOR_INTERRUPTS();
		hits += by_people_ahead[rank - 1];
		RETURN_ROW(fcinfo, {UInt64GetDatum(rank)}, share_datum(hits, evaluation->mated));
	}
	evaluation_close(evaluation);
	return (Datum) 0;
}
