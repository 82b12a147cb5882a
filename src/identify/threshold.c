/* face_threshold: the largest threshold that keeps the strangers' match rate within a target. */
#include "postgres.h"

#include <math.h>

#include "utils/memutils.h"

#include "identify/result.h"
#include "identify/statistics.h"
#include "identify/trial.h"
#include "privacy.h"

#define CONFIDENCE 0.95

/* With no match among n strangers, a rate of up to 3 / n is still plausible. */
#define RULE_OF_THREE 3

typedef struct Scores
{
	const Probe *probes;
	double threshold;
	double *others; /* by probe: the distance of the nearest face of someone else; NaN if unknown */
	double *mates;  /* the same for the nearest mate */
} Scores;

static bool
is_stranger(const Probe *probe, void *argument)
{
	return probe->stranger;
}

static void
find_other(Trial *trial, const Probe *probe, void *argument)
{
	Scores *scores = argument;
	size_t number = probe - scores->probes;
	Hit hit = {INFINITY};

	while (trial_next(trial, INFINITY, &hit) && hit.mate)
		scores->mates[number] = fmin(scores->mates[number], hit.distance);
	scores->others[number] = hit.distance;
}

/* A mate that the first pass did not meet is no nearer than where that pass stopped. */
static bool
is_undecided(const Probe *probe, void *argument)
{
	const Scores *scores = argument;
	size_t number = probe - scores->probes;

	return probe->mates > 0 && isnan(scores->mates[number]) &&
	       !(scores->others[number] > scores->threshold);
}

static void
find_mate(Trial *trial, const Probe *probe, void *argument)
{
	Scores *scores = argument;
	Hit hit = {0};

	while (!hit.mate && trial_next(trial, INFINITY, &hit))
		;
	if (hit.mate)
		scores->mates[probe - scores->probes] = hit.distance;
}

/* Just short of the first stranger too many. */
static double
choose_threshold(const Trial *trial, const Scores *scores, double fpir)
{
	double *sorted =
		MemoryContextAllocHuge(CurrentMemoryContext, trial->strangers * sizeof(double));
	uint64 count = 0, allowed = 0;

	for (uint32 i = 0; i < trial->count; i++)
		if (trial->probes[i].stranger)
			sorted[count++] = scores->others[i];
	sort_doubles(sorted, count);
	while ((double) (allowed + 1) / (double) count <= fpir)
		allowed++;
	return trial->metric == METRIC_HAMMING ? sorted[allowed] - 1
	                                       : nextafter(sorted[allowed], -INFINITY);
}

/*
 * Photos of one stranger tend to match together, so they are not independent trials: counted as
 * such, the bound fails for a third of new groups of people. Kish's effective size takes each
 * person's photos to stand or fall as one.
 */
static double
independent_strangers(const Trial *trial)
{
	double squares = 0;

	for (const Probe *probe = trial->probes; probe < trial->probes + trial->count; probe++)
		if (probe->stranger)
			squares += probe->person ? (double) probe->person->stranger_probes : 1;
	return (double) trial->strangers * (double) trial->strangers / squares;
}

static void
warn_of_few_strangers(const Trial *trial, double fpir, double upper)
{
	if (fpir * (double) trial->strangers >= RULE_OF_THREE)
		return;
	ereport(WARNING,
	        errmsg("%llu strangers are too few to resolve a false positive rate of %g",
	               (unsigned long long) trial->strangers, fpir),
	        errdetail("At the threshold returned the true rate may be as high as %.2g.", upper),
	        errhint("Test at least %.0f strangers, of as many people as you can.",
	                ceil(RULE_OF_THREE / fpir)));
}

SQL_FUNCTION(face_threshold)
{
	double fpir = PG_ARGISNULL(TRIAL_ARGUMENT) ? NAN : PG_GETARG_FLOAT8(TRIAL_ARGUMENT);

	if (!(fpir > 0 && fpir < 1))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("fpir must be above 0 and below 1"),
		        errhint("It is a share: 0.003 lets three strangers in a thousand match."));

	Trial *trial = trial_open(fcinfo, TASK_THRESHOLD, true);
	Scores scores = {
		.probes = trial->probes,
		.others = MemoryContextAllocHuge(CurrentMemoryContext, trial->count * sizeof(double)),
		.mates = MemoryContextAllocHuge(CurrentMemoryContext, trial->count * sizeof(double)),
	};
	uint64 matched = 0, found = 0;

	if (trial->strangers == 0)
		ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
		        errmsg("there are no strangers to measure false positives with"),
		        errhint("Add probes of people who are not in the gallery, or test a gallery of "
		                "several people against itself: probes => NULL."));
	for (uint32 i = 0; i < trial->count; i++)
		scores.others[i] = scores.mates[i] = NAN;
	trial_run(trial, (TrialPass){is_stranger, find_other, &scores,
	                             trial->against_itself ? trial_faces_of(trial, 2) : 1, INFINITY});
	scores.threshold = choose_threshold(trial, &scores, fpir);
	trial_run(trial, (TrialPass){is_undecided, find_mate, &scores, trial_faces_of(trial, 1),
	                             scores.threshold, .minor = trial->against_itself});

	for (uint32 i = 0; i < trial->count; i++)
	{
		matched += scores.others[i] <= scores.threshold;
		found += scores.mates[i] <= scores.threshold;
	}

	double rate = (double) matched / (double) trial->strangers;
	double upper = rate_upper_bound(rate, independent_strangers(trial), CONFIDENCE);

	warn_of_few_strangers(trial, fpir, upper);
	InitMaterializedSRF(fcinfo, 0);
	RETURN_ROW(fcinfo, {Float8GetDatum(scores.threshold)}, {Float8GetDatum(rate)},
	           {Float8GetDatum(upper)}, share_datum(trial->mated - found, trial->mated),
	           {UInt64GetDatum(trial->strangers)}, {UInt64GetDatum(trial->mated)});
	trial_close(trial);
	return (Datum) 0;
}
