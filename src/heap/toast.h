/* Reads many out-of-line values, also of row versions that may be dead, whose chunks can vanish. */
#ifndef FACEVEC_HEAP_TOAST_H
#define FACEVEC_HEAP_TOAST_H

#include "access/genam.h"

/* Start it as all zero. It opens and locks the TOAST table on first use. */
typedef struct ToastReader
{
	Relation chunks;
	Relation *indexes;
	int index_count;
	int valid_index;
	SysScanDesc
		scan; /* of a run of values; it is in the memory context of a fetch, and pins pages */
	Oid last_value;
} ToastReader;

/* The palloc'd value, perhaps compressed. NULL if a chunk is gone: then no snapshot sees it. */
extern struct varlena *toast_reader_fetch(ToastReader *reader, Datum pointer);

/* Gives back its pins. It can go on afterwards. */
extern void toast_reader_pause(ToastReader *reader);

extern void toast_reader_close(ToastReader *reader);

#endif
