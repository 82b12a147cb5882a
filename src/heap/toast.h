/* Reads out-of-line values of row versions that may be dead, whose chunks can vanish meanwhile. */
#ifndef FACEVEC_HEAP_TOAST_H
#define FACEVEC_HEAP_TOAST_H

#include "utils/relcache.h"

typedef struct ToastReader
{
	Relation chunks; /* NULL if the table has no TOAST table */
	Relation *indexes;
	int index_count;
	int valid_index;
} ToastReader;

/* Takes heavyweight locks. */
extern void toast_reader_open(ToastReader *reader, Relation table);
extern void toast_reader_close(ToastReader *reader);

/* The palloc'd value, perhaps compressed. NULL if a chunk is gone: then no snapshot sees it. */
extern struct varlena *toast_reader_fetch(ToastReader *reader, struct varlena *pointer);

#endif
