/* Rows kept by number: in memory up to maintenance_work_mem, and the rest in a temporary file. */
#ifndef FACEVEC_IDENTIFY_SPOOL_H
#define FACEVEC_IDENTIFY_SPOOL_H

#include "storage/fd.h"

#include "identify/visit.h"

typedef struct Spool
{
	Target *target;
	MemoryContext context;
	uint32 count;
	uint32 capacity;
	uint64 *offsets; /* [count + 1] */

	File file; /* open once `written` is not 0 */
	uint64 written;
	char *tail; /* the bytes from `written` on */
	size_t tail_capacity;
} Spool;

extern Spool *spool_create(Target *target);
extern void spool_free(Spool *spool);

/* The row has a value. Returns its number, counted from 0. */
extern uint32 spool_add(Spool *spool, const Row *row);

/* Copies a row's value alone. */
extern void spool_value(const Spool *spool, uint32 number, void *value);

/* A copy of a row, in the current memory context. */
extern Row spool_row(const Spool *spool, uint32 number);

/* FileWrite, raising an error if it fails. */
extern void write_temporary(File file, char *bytes, size_t length, uint64 offset);

#endif
