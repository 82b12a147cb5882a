/* The metric that a column declares, or in a view the one of the column that it derives from. */
#ifndef FACEVEC_TARGET_DECLARED_METRIC_H
#define FACEVEC_TARGET_DECLARED_METRIC_H

#include "utils/relcache.h"

#include "common/metric.h"

/* METRIC_NONE if there is none. Raises an error if the column mixes two. */
extern Metric declared_metric(Relation relation, AttrNumber attnum);

#endif
