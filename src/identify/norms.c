#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "identify/norms.h"
#include "identify/statistics.h"

/* A unit vector is within the first even in float16, and within the second if rounded coarsely. */
#define UNIT_ERROR 0.001
#define NEAR_UNIT 0.05

/* Cutting a bell in two leaves its halves 1.3 of their summed deviations apart; a box, 1.7. */
#define SEPARATION 3
/* A few rows have no deviation to speak of, and one model's groups of photos differ a little. */
#define FEWEST_IN_GROUP 10
#define SMALLEST_RATIO 1.1

typedef struct NormMoments
{
	double count;
	double sum;
	double squares;
} NormMoments;

static void
add_logarithm(NormMoments *moments, double norm, double weight)
{
	double value = log(norm);

	moments->count += weight;
	moments->sum += weight * value;
	moments->squares += weight * value * value;
}

static double
mean(NormMoments moments)
{
	return moments.sum / moments.count;
}

static double
deviation(NormMoments moments)
{
	return sqrt(fmax(0, moments.squares / moments.count - mean(moments) * mean(moments)));
}

static void
name_groups(NormGroups *groups, NormMoments a, NormMoments b)
{
	NormMoments minority = a.count <= b.count ? a : b, majority = a.count <= b.count ? b : a;

	groups->minority = (size_t) minority.count;
	groups->minority_norm = exp(mean(minority));
	groups->majority_norm = exp(mean(majority));
}

/* Norms that vary freely fall fifty times as often near 1 as on it. Even one stray row shows. */
static bool
split_at_unit(NormGroups *groups, const double *norms, size_t count)
{
	NormMoments unit = {0}, far = {0};
	double near = 0;

	for (size_t i = 0; i < count; i++)
	{
		double error = fabs(norms[i] - 1);

		CHECK_FOR_INTERRUPTS();
		if (error <= UNIT_ERROR)
			add_logarithm(&unit, norms[i], 1);
		else if (error <= NEAR_UNIT)
			near++;
		else
			add_logarithm(&far, norms[i], 1);
	}
	groups->not_unit = (size_t) far.count;
	if (far.count > 0 && unit.count > near)
		name_groups(groups, unit, far);
	return far.count == 0 || groups->minority > 0;
}

/* The cut of the sorted norms that separates them best, if it separates them clearly. */
static void
split_at_gap(NormGroups *groups, double *norms, size_t count)
{
	NormMoments low = {0}, high = {0};
	double best = SEPARATION;

	sort_doubles(norms, count);
	for (size_t i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		add_logarithm(&high, norms[i], 1);
	}
	for (size_t i = 0; i + FEWEST_IN_GROUP < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		add_logarithm(&low, norms[i], 1);
		add_logarithm(&high, norms[i], -1);

		double apart = mean(high) - mean(low);
		double spread = deviation(low) + deviation(high) + UNIT_ERROR;
		double gap = log(norms[i + 1] / norms[i]);

		/* The far end of a long tail is well apart too, but no gap sets it off. */
		if (low.count >= FEWEST_IN_GROUP && apart >= log(SMALLEST_RATIO) && apart > best * spread &&
		    (gap > spread / 2 || Min(low.count, high.count) > (double) count / 10))
		{
			best = apart / spread;
			name_groups(groups, low, high);
		}
	}
}

NormGroups
split_norms(double *norms, size_t count)
{
	NormGroups groups = {0};

	if (!split_at_unit(&groups, norms, count))
		split_at_gap(&groups, norms, count);
	return groups;
}
