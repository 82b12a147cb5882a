/* face_threshold: the largest threshold that keeps the strangers' match rate within a target. */
#include "postgres.h"

#include <math.h>

#include "utils/memutils.h"

#include "evaluate/evaluation.h"
#include "identify/statistics.h"
#include "join/result.h"
#include "privacy.h"

#define CONFIDENCE 0.95

/* With no match among n strangers, a rate of up to 3 / n is still plausible. */
#define RULE_OF_THREE 3

/* The distances of a probe's nearest faces; NaN if unknown. */
typedef struct NearestFaces
{
	uint32 probe;
	double other;
	double mate;
} NearestFaces;

typedef struct Scores
{
	double threshold;
	NearestFaces *nearest; /* by probe */
} Scores;

/* Stops at the first face that is a mate or, as the parameter says, is not. */
static void
find_nearest(Task *task, StringInfo result)
{
	for (Walk *walk; (walk = walk_next_probe(task, result));)
	{
		bool seeks_mate = *(const bool *) walk->parameters;
		NearestFaces nearest = {walk->probe, NAN, NAN};
		double *sought = seeks_mate ? &nearest.mate : &nearest.other;
		Hit hit;

		while (isnan(*sought) && walk_next(walk, INFINITY, &hit))
		{
			double *kind = hit.is_mate ? &nearest.mate : &nearest.other;

			*kind = fmin(*kind, hit.distance);
		}
		append_record(result, nearest);
	}
}

CREW_JOB(nearest_job, find_nearest);

static bool
is_stranger(const Evaluation *evaluation, uint32 probe, void *argument)
{
	return evaluation->probes[probe].is_stranger;
}

/* A mate that the first pass did not meet is no nearer than where that pass stopped. */
static bool
is_undecided(const Evaluation *evaluation, uint32 probe, void *argument)
{
	const Scores *scores = argument;

	return evaluation->probes[probe].mates > 0 && isnan(scores->nearest[probe].mate) &&
	       !(scores->nearest[probe].other > scores->threshold);
}

static void
find_others(Evaluation *evaluation, Scores *scores)
{
	static const bool seeks_mate = false;
	/* Against itself, a probe's own person comes first. */
	uint64 rows_needed = evaluation->against_itself ? evaluation_faces_of(evaluation, 2) : 1;
	Crew *crew =
		evaluation_start(evaluation, (EvaluationPass){&nearest_job, rows_needed, INFINITY,
	                                                  &seeks_mate, sizeof seeks_mate, is_stranger});

	for (const NearestFaces *found; (found = crew_next_record(crew, sizeof *found));)
	{
		scores->nearest[found->probe] = *found;
		if (isnan(found->other))
			scores->nearest[found->probe].other = INFINITY;
	}
	crew_end(crew);
}

static void
find_mates(Evaluation *evaluation, Scores *scores)
{
	static const bool seeks_mate = true;
	Crew *crew = evaluation_start(
		evaluation, (EvaluationPass){&nearest_job, evaluation_faces_of(evaluation, 1),
	                                 scores->threshold, &seeks_mate, sizeof seeks_mate,
	                                 is_undecided, scores, .is_minor = evaluation->against_itself});

	for (const NearestFaces *found; (found = crew_next_record(crew, sizeof *found));)
		scores->nearest[found->probe].mate = found->mate;
	crew_end(crew);
}

/* Just short of the first stranger too many. */
static double
choose_threshold(const Evaluation *evaluation, const Scores *scores, double fpir)
{
	double *sorted =
		MemoryContextAllocHuge(CurrentMemoryContext, evaluation->strangers * sizeof(double));
	uint64 count = 0, allowed = 0;

	for (uint32 i = 0; i < evaluation->count; i++)
		if (evaluation->probes[i].is_stranger)
			sorted[count++] = scores->nearest[i].other;
	sort_doubles(sorted, count);
	while ((double) (allowed + 1) / (double) count <= fpir)
		allowed++;
	return evaluation->metric == METRIC_HAMMING ? sorted[allowed] - 1
	                                            : nextafter(sorted[allowed], -INFINITY);
}

/*
 * Photos of one stranger tend to match together, so they are not independent trials: counted as
 * such, the bound fails for a third of new groups of people. Kish's effective size takes each
 * person's photos to stand or fall as one.
 */
static double
independent_strangers(const Evaluation *evaluation)
{
	double squares = 0;

	for (const LabelledProbe *probe = evaluation->probes;
	     probe < evaluation->probes + evaluation->count; probe++)
		if (probe->is_stranger)
			squares += probe->person ? (double) probe->person->probes : 1;
	return (double) evaluation->strangers * (double) evaluation->strangers / squares;
}

static void
warn_of_few_strangers(const Evaluation *evaluation, double fpir, double upper)
{
	/* The caller of a SECURITY DEFINER function gets its warnings, and may not see its faces. */
	if (fpir * (double) evaluation->strangers >= RULE_OF_THREE || runs_for_another_role())
		return;
	ereport(WARNING,
	        errmsg("%llu strangers are too few to resolve a false positive rate of %g",
	               (unsigned long long) evaluation->strangers, fpir),
	        errdetail("At the threshold returned the true rate may be as high as %.2g.", upper),
	        errhint("Test at least %.0f strangers, of as many people as you can.",
	                ceil(RULE_OF_THREE / fpir)));
}

SQL_FUNCTION(face_threshold)
{
	double fpir = PG_ARGISNULL(EVALUATION_ARGUMENT) ? NAN : PG_GETARG_FLOAT8(EVALUATION_ARGUMENT);

	if (!(fpir > 0 && fpir < 1))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("fpir must be above 0 and below 1"),
		        errhint("It is a share: 0.003 lets three strangers in a thousand match."));

	Evaluation *evaluation = evaluation_open(fcinfo, ACTIVITY_THRESHOLD, true);
	Scores scores = {.nearest = MemoryContextAllocHuge(CurrentMemoryContext,
	                                                   evaluation->count * sizeof(NearestFaces))};
	uint64 matched = 0, found = 0;

	if (evaluation->strangers == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
		        errmsg("there are no strangers to measure false positives with"),
		        errhint("Add probes of people who are not in the gallery, or test a gallery of "
		                "several people against itself: probes => NULL."));
	for (uint32 i = 0; i < evaluation->count; i++)
		scores.nearest[i] = (NearestFaces){i, NAN, NAN};
	find_others(evaluation, &scores);
	scores.threshold = choose_threshold(evaluation, &scores, fpir);
	find_mates(evaluation, &scores);

	for (uint32 i = 0; i < evaluation->count; i++)
	{
		matched += scores.nearest[i].other <= scores.threshold;
		found += scores.nearest[i].mate <= scores.threshold;
	}

	double rate = (double) matched / (double) evaluation->strangers;
	double upper = rate_upper_bound(rate, independent_strangers(evaluation), CONFIDENCE);

	warn_of_few_strangers(evaluation, fpir, upper);
	InitMaterializedSRF(fcinfo, 0);
	RETURN_ROW(fcinfo, {Float8GetDatum(scores.threshold)}, {Float8GetDatum(rate)},
	           {Float8GetDatum(upper)}, share_datum(evaluation->mated - found, evaluation->mated),
	           {UInt64GetDatum(evaluation->strangers)}, {UInt64GetDatum(evaluation->mated)});
	evaluation_close(evaluation);
	return (Datum) 0;
}
