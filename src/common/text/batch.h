/*
 * Cuts the text of many probes into the text of each. It is a list, as JSON, PostgreSQL and NumPy
 * print one, or has a probe on each line. The server's own readers would put the text, and so the
 * faces, in their errors.
 */
#ifndef FACEVEC_COMMON_TEXT_BATCH_H
#define FACEVEC_COMMON_TEXT_BATCH_H

#include <stdbool.h>
#include <stddef.h>

typedef enum BatchStatus
{
	BATCH_PROBE,
	BATCH_NULL, /* a place in the batch that holds no probe */
	BATCH_END,
	BATCH_NOT_A_LIST,
	BATCH_BLANK_LINE,
} BatchStatus;

typedef struct Batch
{
	const char *at;
	char close;   /* the bracket that ends the list, or zero for lines */
	bool in_call; /* the list is the first argument of array(...) or the like */
	bool refused; /* it is one vector in brackets */
	bool started;

	/* The probe that was read last, without its quotes. */
	const char *probe;
	size_t length;
} Batch;

/* Unless NULL, it is called at each bracket, and may leave by a long jump. */
extern void (*batch_poll)(void);

/* A hash is a single word, whereas a list of single numbers is one vector and no batch. */
extern Batch batch_open(const char *text, bool of_hashes);
extern BatchStatus batch_next(Batch *batch);

#endif
