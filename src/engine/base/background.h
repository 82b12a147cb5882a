/* Work that is too long to do between two searches, and touches nothing that the main thread owns.
 */
#ifndef FACEVEC_ENGINE_BASE_BACKGROUND_H
#define FACEVEC_ENGINE_BASE_BACKGROUND_H

typedef struct Errand
{
	void (*run)(struct Errand *errand);    /* on the background thread */
	void (*finish)(struct Errand *errand); /* then on the main thread */
} Errand;

/* Returns a descriptor that is readable while an errand waits to be finished, or -1. */
extern int background_open(void);

/* Errands run one at a time, in order. */
extern void background_add(Errand *errand);

/* Finishes the next errand, waiting for it to be run. */
extern void background_finish_one(void);
extern void background_finish_all(void);

#endif
