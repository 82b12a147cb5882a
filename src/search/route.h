/* Decides where work is done: on the engine, in this backend, or by a query. */
#ifndef FACEVEC_SEARCH_ROUTE_H
#define FACEVEC_SEARCH_ROUTE_H

#include "mirror/mirror.h"
#include "search/source.h"

/* The heaps that the engine can cache make one route, and the others a second. */
#define MAX_ROUTES 2

/* Returns their number. They allocate in the current memory context. */
extern int routes_init(Route routes[MAX_ROUTES], ScanSpec *spec, SearchReport *report);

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

/* Whether the engine's last answer to this session came from a GPU, or must. */
extern bool engine_expects_gpu(void);

/* The time of one round on the engine, counted in rows fetched at random: about a microsecond. */
extern double engine_round_cost(double rows, Shape shape);

#endif
