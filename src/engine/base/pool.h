/* The process's compute threads. Only one thread hands out work. */
#ifndef FACEVEC_ENGINE_BASE_POOL_H
#define FACEVEC_ENGINE_BASE_POOL_H

#include <stddef.h>

/* Handles the items from `begin` up to `end`. */
typedef void (*Task)(void *context, size_t begin, size_t end);

/* The count includes the caller. */
extern void pool_start(int threads);
extern int pool_threads(void);

/* Runs `task` over `count` items, `grain` at a time, and returns when all are done. */
extern void parallel_for(size_t count, size_t grain, Task task, void *context);

extern double seconds_now(void);

#endif
