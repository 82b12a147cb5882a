#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "join/row_numbers.h"
#include "join/row_store.h"

#define ST_SORT sort_by_serial
#define ST_ELEMENT_TYPE NumberedRow
#define ST_COMPARE(a, b) (((a)->serial > (b)->serial) - ((a)->serial < (b)->serial))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

void
row_numbers_add(RowNumbers *numbers, uint64 serial, uint32 number)
{
	numbers->rows = grow_array(numbers->rows, numbers->count, sizeof(NumberedRow));
	numbers->rows[numbers->count++] = (NumberedRow){serial, number};
}

static uint64
range_of(const RowNumbers *numbers, uint64 serial)
{
	return (serial - numbers->rows[0].serial) >> numbers->shift;
}

/* With about a range a row, those of one heap leave a look-up little to search. */
void
row_numbers_sort(RowNumbers *numbers)
{
	uint32 count = numbers->count, place = 0;

	if (count == 0)
		return;
	sort_by_serial(numbers->rows, count);
	for (numbers->shift = 0; range_of(numbers, numbers->rows[count - 1].serial) > count;)
		numbers->shift++;

	uint64 ranges = range_of(numbers, numbers->rows[count - 1].serial) + 1;

	numbers->range_starts =
		MemoryContextAllocHuge(GetMemoryChunkContext(numbers->rows), (ranges + 1) * sizeof(uint32));
	for (uint64 range = 0; range <= ranges; range++)
	{
		while (place < count && range_of(numbers, numbers->rows[place].serial) < range)
			place++;
		numbers->range_starts[range] = place;
	}
}

uint32
row_number(const RowNumbers *numbers, const Row *row)
{
	uint64 serial = row_serial(row->heap, row->root);
	const uint32 *start = &numbers->range_starts[range_of(numbers, serial)];
	uint32 low = start[0];

	for (uint32 count = start[1] - low; count > 1; count -= count / 2)
		if (numbers->rows[low + count / 2].serial <= serial)
			low += count / 2;
	Assert(numbers->rows[low].serial == serial);
	return numbers->rows[low].number;
}

void
row_numbers_free(RowNumbers *numbers)
{
	if (numbers->count == 0)
		return;
	pfree(numbers->rows);
	pfree(numbers->range_starts);
}
