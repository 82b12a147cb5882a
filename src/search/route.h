/* Decides where work is done: on the engine, in this backend, or by a query. */
#ifndef FACEVEC_SEARCH_ROUTE_H
#define FACEVEC_SEARCH_ROUTE_H

#include "mirror/mirror.h"
#include "search/source.h"

/* Chooses a source for one round, and returns its answer. */
extern Answers *route_ask(Route *route, Question question);

/* Ends what a source kept for the last probe. */
extern void route_finish_probe(Route *route);

/*
 * The heap's mirror, or NULL if the backend should scan the heap itself: the engine is off, cannot
 * cache it, or under facevec.device = auto is not worth asking for this many probes.
 */
extern Mirror *route_mirror(ScanSpec *spec, int heap, uint64 probes);

/* As `probes`: even the smallest table is to have a cache. */
#define WHATEVER_THE_SIZE 0

/* Whether facevec.device lets the engine work at all, and whether it must do all that it can. */
extern bool engine_is_allowed(void);
extern bool engine_is_forced(void);

#endif
