/*
 * Host memory that requests need while they are answered. It shares facevec.cpu_memory_limit with
 * the caches. Nothing here fails: callers size their work by working_room(). Any thread may call.
 */
#ifndef FACEVEC_ENGINE_BASE_WORKING_H
#define FACEVEC_ENGINE_BASE_WORKING_H

#include <stddef.h>

/* Like reserve(), but counted. */
extern void *working_reserve(void *items, size_t *capacity, size_t count, size_t size);
extern void working_free(void *items, size_t capacity, size_t size);

/* For memory that was taken in another way, and has changed its size. */
extern void working_charge(size_t old_bytes, size_t new_bytes);

/* What is in use, Scratch buffers included. */
extern size_t working_bytes(void);

/* How much more may be taken. It is never too little for an ordinary search. */
extern size_t working_room(void);

/* Sets what the caches leave of the limit. */
extern void working_allow(size_t bytes);

#endif
