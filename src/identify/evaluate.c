/* face_evaluate: error rates at many thresholds, from one search within the largest. */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/array.h"

#include "identify/result.h"
#include "identify/trial.h"
#include "privacy.h"

#define MAX_THRESHOLDS 100000

/* What a threshold matches and the one before it does not. */
typedef struct Step
{
	double threshold;
	uint64 mate_pairs;
	uint64 other_pairs;
	uint64 mated_probes;
	uint64 strangers;
} Step;

typedef struct Steps
{
	int count;
	Step *steps;
} Steps;

static int
compare_steps(const void *left, const void *right)
{
	double a = ((const Step *) left)->threshold, b = ((const Step *) right)->threshold;

	return (a > b) - (a < b);
}

static Steps
read_thresholds(FunctionCallInfo fcinfo)
{
	ArrayType *array = PG_ARGISNULL(TRIAL_ARGUMENT) ? NULL : PG_GETARG_ARRAYTYPE_P(TRIAL_ARGUMENT);
	int count = array ? ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) : 0;

	if (count < 1 || count > MAX_THRESHOLDS || array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("thresholds must be 1 to %d numbers", MAX_THRESHOLDS),
		        errhint("For example: thresholds => ARRAY[0.4, 0.5, 0.6]."));

	Step *steps = palloc(count * sizeof *steps);

	for (int i = 0; i < count; i++)
	{
		steps[i] = (Step){((const double *) ARR_DATA_PTR(array))[i]};
		if (isnan(steps[i].threshold))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			        errmsg("distance threshold is NaN"));
	}
	qsort(steps, count, sizeof *steps, compare_steps);
	return (Steps){(int) qunique(steps, count, sizeof *steps, compare_steps), steps};
}

static void
count_matches(Trial *trial, const Probe *probe, void *argument)
{
	Step *step = ((Steps *) argument)->steps;
	bool met_mate = false, met_other = false;
	Hit hit;

	while (trial_next(trial, INFINITY, &hit))
	{
		while (step->threshold < hit.distance)
			step++;
		step->mate_pairs += hit.mate;
		step->other_pairs += !hit.mate;
		step->mated_probes += hit.mate && !met_mate;
		step->strangers += probe->stranger && !hit.mate && !met_other;
		met_mate |= hit.mate;
		met_other |= !hit.mate;
	}
}

SQL_FUNCTION(face_evaluate)
{
	Steps steps = read_thresholds(fcinfo);
	Trial *trial = trial_open(fcinfo, TASK_EVALUATE, true);
	uint64 all_mate_pairs = 0;
	Step sum = {0};

	for (uint32 i = 0; i < trial->count; i++)
		all_mate_pairs += trial->probes[i].mates;
	trial_run(trial, (TrialPass){NULL, count_matches, &steps, WANT_ALL,
	                             steps.steps[steps.count - 1].threshold});

	InitMaterializedSRF(fcinfo, 0);
	for (const Step *step = steps.steps; step < steps.steps + steps.count; step++)
	{
		sum.mate_pairs += step->mate_pairs;
		sum.other_pairs += step->other_pairs;
		sum.mated_probes += step->mated_probes;
		sum.strangers += step->strangers;
		RETURN_ROW(fcinfo, {Float8GetDatum(step->threshold)},
		           share_datum(sum.mate_pairs, sum.mate_pairs + sum.other_pairs),
		           share_datum(sum.mate_pairs, all_mate_pairs),
		           share_datum(sum.strangers, trial->strangers),
		           share_datum(trial->mated - sum.mated_probes, trial->mated));
	}
	trial_close(trial);
	return (Datum) 0;
}
