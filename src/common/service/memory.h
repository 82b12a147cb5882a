/* Host memory. Running out of it ends the process, which costs its clients one retry. */
#ifndef FACEVEC_COMMON_SERVICE_MEMORY_H
#define FACEVEC_COMMON_SERVICE_MEMORY_H

#include <stddef.h>
#include <sys/param.h>

extern void *allocate_zeroed(size_t count, size_t size);
extern void *reallocate(void *items, size_t count, size_t size);

/* Returns `items`, grown by doubling until `*capacity` is at least `count`. */
extern void *reserve(void *items, size_t *capacity, size_t count, size_t size);

/* For anything derived from faces. */
extern void free_zeroed(void *memory, size_t bytes);

/* A reusable buffer for data derived from faces. Start it as all zero. */
typedef struct Scratch
{
	void *memory;
	size_t capacity;
	size_t dirty;
} Scratch;

/* Aligned for any vector load. The earlier contents are lost. */
extern void *scratch_take(Scratch *scratch, size_t bytes);

/* Zeroes the buffer, or frees it if it was not used since the last scrub. */
extern void scratch_scrub(Scratch *scratch);
extern void scratch_free(Scratch *scratch);

/* The capacity of all of the process's Scratch buffers. */
extern size_t scratch_bytes(void);

#endif
