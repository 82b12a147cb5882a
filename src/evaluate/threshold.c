/* face_threshold: the largest threshold that keeps the strangers' match rate within a target. */
#include "postgres.h"

#include <math.h>

#include "utils/memutils.h"

#include "evaluate/evaluation.h"
#include "identify/statistics.h"
#include "join/join.h"
#include "join/result.h"
#include "join/row_numbers.h"
#include "privacy.h"

#define CONFIDENCE 0.95

/* With no match among n strangers, a rate of up to 3 / n is still plausible. */
#define RULE_OF_THREE 3

/* Searching for one probe in this many costs about a quarter of the join that it prepares. */
#define SAMPLE_STEP 32
#define FEWEST_SAMPLED 32
/* The sample's bound lies this many deviations high, so it hardly ever falls short. */
#define BOUND_DEVIATIONS 4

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

static void
note_face(NearestFaces *nearest, bool is_mate, double distance)
{
	double *kind = is_mate ? &nearest->mate : &nearest->other;

	*kind = fmin(*kind, distance);
}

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
			note_face(&nearest, hit.is_mate, hit.distance);
		append_record(result, nearest);
	}
}

CREW_JOB(nearest_job, find_nearest);

static bool
is_stranger(const Evaluation *evaluation, uint32 probe, void *argument)
{
	return evaluation->probes[probe].is_stranger;
}

static bool
is_sampled(const Evaluation *evaluation, uint32 probe, void *argument)
{
	return probe % SAMPLE_STEP == 0;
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
find_others(Evaluation *evaluation, Scores *scores, bool only_sample)
{
	static const bool seeks_mate = false;
	/* Against itself, a probe's own person comes first. */
	uint64 rows_needed = evaluation->against_itself ? evaluation_faces_of(evaluation, 2) : 1;
	Crew *crew = evaluation_start(
		evaluation,
		(EvaluationPass){&nearest_job, rows_needed, INFINITY, &seeks_mate, sizeof seeks_mate,
	                     only_sample ? is_sampled : is_stranger, .is_minor = only_sample});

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

/* Of the strangers' nearest faces that are known, the distance that has `rank` before it. */
static double
other_at_rank(const Evaluation *evaluation, const Scores *scores, uint64 rank)
{
	double *sorted =
		MemoryContextAllocHuge(CurrentMemoryContext, evaluation->strangers * sizeof(double));
	uint64 count = 0;

	for (uint32 i = 0; i < evaluation->count; i++)
		if (!isnan(scores->nearest[i].other))
			sorted[count++] = scores->nearest[i].other;
	Assert(count <= evaluation->strangers);
	sort_doubles(sorted, count);

	double distance = rank < count ? sorted[rank] : NAN;

	pfree(sorted);
	return distance;
}

/* Just short of the first stranger too many; NaN if too few are known. */
static double
choose_threshold(const Evaluation *evaluation, const Scores *scores, double fpir)
{
	uint64 allowed = 0;

	while ((double) (allowed + 1) / (double) evaluation->strangers <= fpir)
		allowed++;

	double too_far = other_at_rank(evaluation, scores, allowed);

	return evaluation->metric == METRIC_HAMMING ? too_far - 1 : nextafter(too_far, -INFINITY);
}

static void
forget_scores(const Evaluation *evaluation, Scores *scores)
{
	for (uint32 i = 0; i < evaluation->count; i++)
		scores->nearest[i] = (NearestFaces){i, NAN, NAN};
}

static void
score_pairs_within(Evaluation *evaluation, Scores *scores, double bound)
{
	FaceJoin *join = join_begin(&(JoinRequest){.a = {&evaluation->gallery->spec, NO_GROUPS},
	                                           .metric = evaluation->metric,
	                                           .max_distance = bound});
	RowNumbers numbers = {0};

	for (uint32 i = 0; i < evaluation->count; i++)
		row_numbers_add(&numbers, evaluation->probes[i].serial, i);
	row_numbers_sort(&numbers);
	for (const Pair *pair; (pair = join_next(join));)
	{
		uint32 ends[] = {row_number(&numbers, &pair->a), row_number(&numbers, &pair->b)};
		const LabelledPerson *person = evaluation->probes[ends[0]].person;
		bool are_mates = person && person == evaluation->probes[ends[1]].person;

		for (size_t i = 0; i < lengthof(ends); i++)
			note_face(&scores->nearest[ends[i]], are_mates, pair->distance);
	}
	join_end(join);
	row_numbers_free(&numbers);
}

/*
 * Only faces within the threshold decide it, so for a gallery against itself one self-join within
 * some bound beyond it is enough. That compares half as many pairs as searching does, and prunes
 * far better. A sample suggests the bound, and the join proves it by finding enough strangers.
 * A query's rows cannot be told again in a second reading.
 */
static bool
score_by_join(Evaluation *evaluation, Scores *scores, double fpir)
{
	double sampled = (double) evaluation->count / SAMPLE_STEP, expected = fpir * sampled;
	double rank = expected + BOUND_DEVIATIONS * (sqrt(expected) + 1);

	/* Past the median, the pairs within the bound soon outnumber the rows. */
	if (!evaluation->against_itself || evaluation->gallery->spec.open_query ||
	    sampled < FEWEST_SAMPLED || rank > sampled / 2)
		return false;
	forget_scores(evaluation, scores);
	find_others(evaluation, scores, true);

	double bound = other_at_rank(evaluation, scores, (uint64) rank);

	forget_scores(evaluation, scores);
	score_pairs_within(evaluation, scores, bound);
	scores->threshold = choose_threshold(evaluation, scores, fpir);
	return !isnan(scores->threshold);
}

static void
score_by_searches(Evaluation *evaluation, Scores *scores, double fpir)
{
	forget_scores(evaluation, scores);
	find_others(evaluation, scores, false);
	scores->threshold = choose_threshold(evaluation, scores, fpir);
	find_mates(evaluation, scores);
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
	if (!score_by_join(evaluation, &scores, fpir))
		score_by_searches(evaluation, &scores, fpir);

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
