/* Pins scattered heap pages with as few cache misses as can be. */
#ifndef FACEVEC_HEAP_PINS_H
#define FACEVEC_HEAP_PINS_H

#include "storage/buf.h"

#include "heap/spec.h"

/* Says which pages will be pinned soon. A candidate's `cache` is its heap's number. */
extern void expect_pages(const Candidate *candidates, size_t count);

/* Pins a row's page and starts to prefetch its header. InvalidBuffer past the heap's end. */
extern Buffer pin_page(const ScanSpec *spec, uint64 serial);

#endif
