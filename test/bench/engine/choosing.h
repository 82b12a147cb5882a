/* These load the table's rows again in their own way, and compare with a plain search. */
#ifndef FACEVEC_BENCH_CHOOSING_H
#define FACEVEC_BENCH_CHOOSING_H

#include "timing.h"

extern void time_conditions(Channel *channel, const Table *table, Kind kind, uint32_t probes);
extern void time_partitions(Channel *channel, const Table *table, Kind kind, uint32_t partitions);

#endif
