/* Pins scattered heap pages with as few cache misses as can be. */
#ifndef FACEVEC_HEAP_PINS_H
#define FACEVEC_HEAP_PINS_H

#include "storage/buf.h"

#include "heap/spec.h"

/* Says which pages will be pinned soon. */
extern void expect_pages(const Candidate *candidates, size_t count);

/* Pins each root's page and starts to prefetch its header. InvalidBuffer past the heap's end. */
extern void pin_pages(const Heap *heap, const RowId *roots, int count, Buffer *buffers);

#endif
