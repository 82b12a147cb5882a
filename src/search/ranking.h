/* The best rows or people for a search's current probe: the iterator's order, with ties by key. */
#ifndef FACEVEC_SEARCH_RANKING_H
#define FACEVEC_SEARCH_RANKING_H

#include "search/match_sort.h"

typedef struct Ranking Ranking;

/*
 * The key is the first `key_count` outputs. Unless `label` is NO_LABEL, only the best row for each
 * value of that output counts. It lives in the current memory context.
 */
extern Ranking *ranking_begin(Search *search, ScanSpec *spec, int key_count, int label);

/* Valid until the next call. NULL at the end. */
extern const Match *ranking_next(Ranking *ranking);

extern void ranking_end(Ranking *ranking);

#endif
