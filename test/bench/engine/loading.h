/* Times a load that several clients share, as backends do after a restart. */
#ifndef FACEVEC_BENCH_LOADING_H
#define FACEVEC_BENCH_LOADING_H

#include "timing.h"

extern void time_shared_load(Channel *channel, const Table *table, Kind kind, uint32_t clients);

#endif
