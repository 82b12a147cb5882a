/* face_evaluate: error rates at many thresholds, from one search within the largest. */
#include "postgres.h"

#include <math.h>

#include "lib/qunique.h"
#include "utils/array.h"

#include "evaluate/evaluation.h"
#include "identify/statistics.h"
#include "join/result.h"
#include "privacy.h"

/* Every task carries them all. */
#define MAX_THRESHOLDS 100000

/* What a threshold matches and the one before it does not. */
typedef struct ThresholdStep
{
	uint64 mate_pairs;
	uint64 other_pairs;
	uint64 mated_probes;
	uint64 strangers;
} ThresholdStep;

/* One probe's part in a step. */
typedef struct ProbeStep
{
	uint32 probe;
	uint32 step;
	uint32 mates;
	uint32 others;
	bool has_first_mate;
	bool has_first_other;
} ProbeStep;

static int
compare_thresholds(const void *left, const void *right)
{
	double a = *(const double *) left, b = *(const double *) right;

	return (a > b) - (a < b);
}

/* Distinct and ascending. */
static double *
read_thresholds(FunctionCallInfo fcinfo, size_t *count)
{
	ArrayType *array =
		PG_ARGISNULL(EVALUATION_ARGUMENT) ? NULL : PG_GETARG_ARRAYTYPE_P_COPY(EVALUATION_ARGUMENT);

	*count = array ? ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) : 0;
	if (*count < 1 || *count > MAX_THRESHOLDS || array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("thresholds must be 1 to %d numbers", MAX_THRESHOLDS),
		        errhint("For example: thresholds => ARRAY[0.4, 0.5, 0.6]."));

	double *thresholds = (double *) ARR_DATA_PTR(array);

	for (size_t i = 0; i < *count; i++)
		if (isnan(thresholds[i]))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			        errmsg("distance threshold is NaN"));
	sort_doubles(thresholds, *count);
	*count = qunique(thresholds, *count, sizeof *thresholds, compare_thresholds);
	return thresholds;
}

static void
count_matches(Task *task, StringInfo result)
{
	for (Walk *walk; (walk = walk_next_probe(task, result));)
	{
		const double *thresholds = walk->parameters;
		bool met_mate = false, met_other = false;
		uint32 step = 0;
		Hit hit;

		for (bool found = walk_next(walk, INFINITY, &hit); found;)
		{
			while (thresholds[step] < hit.distance)
				step++;

			ProbeStep part = {walk->probe, step};

			for (; found && hit.distance <= thresholds[step];
			     found = walk_next(walk, INFINITY, &hit))
				++*(hit.is_mate ? &part.mates : &part.others);
			part.has_first_mate = part.mates > 0 && !met_mate;
			part.has_first_other = part.others > 0 && !met_other;
			met_mate |= part.mates > 0;
			met_other |= part.others > 0;
			append_record(result, part);
		}
	}
}

CREW_JOB(rates_job, count_matches);

SQL_FUNCTION(face_evaluate)
{
	size_t count;
	const double *thresholds = read_thresholds(fcinfo, &count);
	Evaluation *evaluation = evaluation_open(fcinfo, ACTIVITY_EVALUATE, true);
	Crew *crew =
		evaluation_start(evaluation, (EvaluationPass){&rates_job, WANT_ALL, thresholds[count - 1],
	                                                  thresholds, count * sizeof *thresholds});
	ThresholdStep *steps = palloc0(count * sizeof *steps), sum = {0};
	uint64 all_mate_pairs = 0;

	for (const ProbeStep *part; (part = crew_next_record(crew, sizeof *part));)
	{
		ThresholdStep *step = &steps[part->step];

		step->mate_pairs += part->mates;
		step->other_pairs += part->others;
		step->mated_probes += part->has_first_mate;
		step->strangers += part->has_first_other && evaluation->probes[part->probe].is_stranger;
	}
	crew_end(crew);
	for (uint32 i = 0; i < evaluation->count; i++)
		all_mate_pairs += evaluation->probes[i].mates;

	InitMaterializedSRF(fcinfo, 0);
	for (size_t i = 0; i < count; i++)
	{
		sum.mate_pairs += steps[i].mate_pairs;
		sum.other_pairs += steps[i].other_pairs;
		sum.mated_probes += steps[i].mated_probes;
		sum.strangers += steps[i].strangers;
		RETURN_ROW(fcinfo, {Float8GetDatum(thresholds[i])},
		           share_datum(sum.mate_pairs, sum.mate_pairs + sum.other_pairs),
		           share_datum(sum.mate_pairs, all_mate_pairs),
		           share_datum(sum.strangers, evaluation->strangers),
		           share_datum(evaluation->mated - sum.mated_probes, evaluation->mated));
	}
	evaluation_close(evaluation);
	return (Datum) 0;
}
