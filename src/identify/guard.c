/* Catches a threshold in the wrong unit before it has filled the disk with pairs. */
#include "postgres.h"

#include "miscadmin.h"

#include "identify/join.h"
#include "type/facevec.h"

#define FEWEST_SAMPLE_ROWS 32

/* Most pairs of a gallery show two people, so no useful threshold matches this share. */
#define NEARLY_ALL 0.5
#define MANY_PAIRS 1e6

/* A share that the sample measures well, and more pairs than a day would return. */
#define MEASURABLE 0.005
#define HOPELESS_PAIRS 1e10

static double
matching_share(const SelfJoin *join, const char *sample, int count)
{
	Shape shape = join->target->spec.shape;
	size_t bytes = value_bytes(shape);
	int matches = 0;

	for (int a = 0; a < count; a++)
	{
		CHECK_FOR_INTERRUPTS();
		for (int b = 0; b < a; b++)
			matches += value_distance(join->metric, sample + a * bytes, sample + b * bytes,
			                          shape) <= join->max_distance;
	}
	return matches / (count * (count - 1) / 2.0);
}

void
judge_threshold(const SelfJoin *join, const char *sample, int count, double all_pairs)
{
	if (join->force || count < FEWEST_SAMPLE_ROWS)
		return;

	double share = matching_share(join, sample, count);
	double pairs = share * all_pairs;
	bool nearly_all = share >= NEARLY_ALL;

	if (!nearly_all && (share < MEASURABLE || pairs < HOPELESS_PAIRS))
		return;
	ereport(pairs >= MANY_PAIRS ? ERROR : WARNING, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	        errmsg(nearly_all ? "threshold %g matches nearly everything under metric %s"
	                          : "threshold %g matches too many pairs under metric %s",
	               join->max_distance, metric_name(join->metric)),
	        errdetail("It matches %.0f%% of the pairs in a sample of %d rows, which makes about "
	                  "%.0f pairs.",
	                  100 * share, count, pairs),
	        errhint("Check that the threshold is a distance, and meant for this metric; "
	                "face_threshold() finds one. To go on anyway pass force => true."));
}
