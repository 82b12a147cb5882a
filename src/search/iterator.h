/*
 * The verifying iterator: the rows of a scan in exact order of distance from a probe.
 *
 *     Search *search = search_begin(spec, metric);
 *     search_start(search, probes, count, rows_needed, max_distance);     again for each rescan
 *     while (search_next_probe(search))
 *         while ((match = search_next(search, INFINITY)))
 *             ...
 *     search_end(search);
 *
 * It holds no pin and nothing in the engine between calls, and an error needs no cleaning up.
 */
#ifndef FACEVEC_SEARCH_ITERATOR_H
#define FACEVEC_SEARCH_ITERATOR_H

#include "lib/pairingheap.h"

#include "heap/spec.h"
#include "search/report.h"

/* It lasts until the next probe. Whoever reads many should pfree each one when done with it. */
typedef struct Match
{
	pairingheap_node node;
	double distance;
	RowId root;
	int heap;
	NullableDatum outputs[FLEXIBLE_ARRAY_MEMBER];
} Match;

typedef struct Search Search;

/* Memory comes from the context that is current now. */
extern Search *search_begin(ScanSpec *spec, Metric metric);

/* Its rows then come in any order, which lets the engine stop at the first that it meets. */
extern void search_forgo_order(Search *search);

/*
 * `probes` are `count` values of spec->shape, end to end, for which value_has_distance() holds.
 * They must stay valid until the next start. `rows_needed` is a hint of how many rows a probe will
 * be read, or WANT_ALL; any number can be. `max_distance` is inclusive, or INFINITY.
 */
extern void search_start(Search *search, const void *probes, int count, uint64 rows_needed,
                         double max_distance);

/* Moves to the first probe, then to each next one. Returns false after the last. */
extern bool search_next_probe(Search *search);

/*
 * The nearest row not yet returned, if it is within `ceiling` (inclusive); else NULL. Rows with no
 * distance are never returned, and ties come in any order: with the last distance as the ceiling,
 * reading the rest of a tie costs next to nothing.
 */
extern Match *search_next(Search *search, double ceiling);

/*
 * Once there is a probe: the rows of every page that may have one of these oddities (ODD_NULL and
 * so on), or NULL if none has; and a norm that no row exceeds but those with ODD_EXTREME.
 */
extern RowCursor *search_odd_rows(Search *search, uint32 oddities);
extern double search_longest(const Search *search);

extern const SearchReport *search_report(const Search *search);

/* Frees the search and returns its figures, for a caller that publishes them itself. */
extern SearchReport search_finish(Search *search);

/* Publishes the figures of facevec_last_search() and frees the search. */
extern void search_end(Search *search);

#endif
