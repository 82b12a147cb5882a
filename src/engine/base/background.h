/* Work that takes too long for the main thread, and touches nothing that it owns. */
#ifndef FACEVEC_ENGINE_BASE_BACKGROUND_H
#define FACEVEC_ENGINE_BASE_BACKGROUND_H

#include <stdbool.h>

typedef struct Errand
{
	void (*run)(struct Errand *errand);    /* on a background thread */
	void (*finish)(struct Errand *errand); /* then on the main thread */
	bool is_cancelled;
} Errand;

/* Returns a descriptor that is readable while an errand waits to be finished, or -1. */
extern int background_open(void);

/* Errands run one at a time, in order. */
extern void background_add(Errand *errand);

/* For one errand at a time that may take seconds. It has its own thread, and holds up no other. */
extern void background_add_long(Errand *errand);

/* Its run may then end early, and it is finished as usual. Does nothing for NULL. */
extern void background_cancel(Errand *errand);

/* Whether the errand that the calling thread runs has been cancelled. */
extern bool background_is_cancelled(void);

/* Finishes the next errand that has been run, and waits for one if need be. */
extern void background_finish_one(void);
extern void background_finish_all(void);

#endif
