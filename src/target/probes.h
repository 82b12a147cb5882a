/* Reads probes in whatever type the client sent them. */
#ifndef FACEVEC_TARGET_PROBES_H
#define FACEVEC_TARGET_PROBES_H

#include "heap/spec.h"

typedef struct Probes
{
	int count;    /* without the NULL ones */
	char *values; /* end to end */
	int *numbers; /* each one's place in the argument, from 1 */
} Probes;

/*
 * Reads one probe, or with `many` an array of them, of any type that users pass: see type/convert.h
 * and common/text/batch.h. Sets the scan's dimensions, and refuses a probe that has
 * no distance under the metric.
 */
extern Probes read_probes(ScanSpec *spec, Metric metric, Datum datum, Oid type, bool many);

#endif
