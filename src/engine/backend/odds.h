/* How the share of rows that a bound leaves will shrink, as a search's threshold falls. */
#ifndef FACEVEC_ENGINE_BACKEND_ODDS_H
#define FACEVEC_ENGINE_BACKEND_ODDS_H

#include <math.h>

#include "engine/codec/layout.h"

/* For normal scores, a row's odds of surviving fall by about this power of the rows scanned. */
#define ODDS_EXPONENT 0.4f

/* `share` survives a threshold that `progress` of the rows proved; this survives that of all. */
ANY_DEVICE float
foreseen_share(float share, float progress)
{
	float odds = share * powf(progress, ODDS_EXPONENT);

	return odds / (1 - share + odds);
}

#endif
