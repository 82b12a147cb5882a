/*
 * Fetches rows again by their serials (row_serial). A heap's are where they were. A query's cannot
 * be found again, so they are kept: within maintenance_work_mem, and the rest in a temporary file.
 */
#ifndef FACEVEC_JOIN_ROW_STORE_H
#define FACEVEC_JOIN_ROW_STORE_H

#include "lib/stringinfo.h"
#include "storage/fd.h"

#include "heap/spec.h"

typedef struct RowStore
{
	ScanSpec *spec;

	File file; /* open once `written` is not 0 */
	uint64 written;
	StringInfoData tail; /* the bytes from `written` on */
	int longest_record;
} RowStore;

extern RowStore *store_create(ScanSpec *spec);
extern void store_close(RowStore *store);

/* The row has a value. Returns the root by which it can be fetched. */
extern RowId store_keep(RowStore *store, const Row *row);

/* Gives a row for each serial, in order: one with no value if the snapshot sees none there. */
extern RowCursor *store_open(RowStore *store, const uint64 *serials, size_t count);

/* Copies the values of rows that were seen before, end to end. */
extern void store_values(RowStore *store, const uint64 *serials, size_t count, char *values);

/* A row without its value, as bytes. Reading may allocate, and moves *next past it. */
extern void row_write(const ScanSpec *spec, const Row *row, StringInfo bytes);
extern Row row_read(const ScanSpec *spec, char **next, NullableDatum *outputs);

/* The same for one Datum, which datumRestore() reads. */
extern void datum_write(NullableDatum datum, bool by_value, int length, StringInfo bytes);

/* A list that may pass 1 GB. It starts as zeros, and lives in the context of its first addition. */
typedef struct Serials
{
	uint64 *items;
	uint32 count;
} Serials;

extern void serials_add(Serials *serials, uint64 serial);

/* Rows are numbered in 31 bits. Raises an error if one more cannot follow these. */
extern void check_row_count(size_t count);

/* For what lasts as long as one row. A child of the current context. */
extern MemoryContext create_row_context(void);

/* Makes room for item number `count` in an array that starts as NULL and grows by one. */
extern void *grow_array(void *items, size_t count, size_t item_size);

#endif
