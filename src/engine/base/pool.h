/* The process's compute threads. The main thread and the background threads hand out work. */
#ifndef FACEVEC_ENGINE_BASE_POOL_H
#define FACEVEC_ENGINE_BASE_POOL_H

#include <stdbool.h>
#include <stddef.h>

/* Handles the items from `begin` up to `end`. It may not call parallel_for(). */
typedef void (*Task)(void *context, size_t begin, size_t end);

/* The count includes the caller. */
extern void pool_start(int threads);
extern int pool_threads(void);

/* Runs `task` over `count` items, `grain` at a time, and returns when all are done. */
extern void parallel_for(size_t count, size_t grain, Task task, void *context);

/* A thread's loops get only the time that more urgent ones leave. Each has one thread. */
typedef enum Urgency
{
	URGENCY_MAIN,
	URGENCY_BACKGROUND,
	URGENCY_SPARE_TIME,
	URGENCY_COUNT,
} Urgency;

/* For the calling thread, from now on. */
extern void pool_set_urgency(Urgency urgency);

/* The thread lasts as long as the process. */
extern bool thread_start(void *(*run)(void *) );

extern double seconds_now(void);

#endif
