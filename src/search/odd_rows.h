/* The rows that have no distance, or an extreme length, found without reading every page. */
#ifndef FACEVEC_SEARCH_ODD_ROWS_H
#define FACEVEC_SEARCH_ODD_ROWS_H

#include "search/route.h"

/* All rows of the pages that may have one of these oddities. Each route has been asked before. */
extern RowCursor *odd_rows_open(Route *const *routes, int count, uint32 oddities);

#endif
