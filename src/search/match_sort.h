/* Matches in the server's sort, which spills to disk: by distance, key and place in the table. */
#ifndef FACEVEC_SEARCH_MATCH_SORT_H
#define FACEVEC_SEARCH_MATCH_SORT_H

#include "search/iterator.h"

#define NO_LABEL (-1)

typedef struct MatchSort MatchSort;

/* The key is the first `key_count` outputs. Any `label` is an output that goes before all else. */
extern MatchSort *match_sort_begin(const ScanSpec *spec, int key_count, int label);
extern void match_sort_add(MatchSort *sort, const Match *match);

/* After the last match has been added. Valid until the next call; NULL at the end. */
extern const Match *match_sort_next(MatchSort *sort);

extern void match_sort_end(MatchSort *sort);

#endif
