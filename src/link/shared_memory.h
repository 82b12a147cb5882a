/* State that all backends share until the server restarts. It needs no preloading. */
#ifndef FACEVEC_LINK_SHARED_MEMORY_H
#define FACEVEC_LINK_SHARED_MEMORY_H

#include "lib/dshash.h"
#include "storage/lwlock.h"

/* Where a hash table is, for the processes that attach to it. */
typedef struct SharedTable
{
	dshash_table_handle handle;
} SharedTable;

typedef enum SharedPart
{
	SHARED_SERVICES,
	SHARED_CHANGES,
	SHARED_STATISTICS,
	SHARED_PART_COUNT,
} SharedPart;

/* The first process to ask for a part gets it zeroed, and sets it up before any other sees it. */
extern void *shared_part(SharedPart part, size_t size, void (*set_up)(void *memory));

/* For `set_up`. Keys are compared as bytes. */
extern void shared_lock_create(LWLock *lock);
extern SharedTable shared_table_create(size_t key_size, size_t entry_size);

/* The result lasts as long as the process. */
extern dshash_table *shared_table_attach(SharedTable table, size_t key_size, size_t entry_size);

#endif
