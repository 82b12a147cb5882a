/* Reads out-of-line values of row versions that may be dead, whose chunks can vanish meanwhile. */
#ifndef FACEVEC_HEAP_TOAST_H
#define FACEVEC_HEAP_TOAST_H

#include "utils/relcache.h"

/* Start it as all zero. It opens and locks the TOAST table on first use. */
typedef struct ToastReader
{
	Relation chunks;
	Relation *indexes;
	int index_count;
	int valid_index;
} ToastReader;

/* The palloc'd value, perhaps compressed. NULL if a chunk is gone: then no snapshot sees it. */
extern struct varlena *toast_reader_fetch(ToastReader *reader, Relation table, Datum pointer);
extern void toast_reader_close(ToastReader *reader);

#endif
