#include "postgres.h"

#include "miscadmin.h"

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

void
row_numbers_sort(RowNumbers *numbers)
{
	sort_by_serial(numbers->rows, numbers->count);
}

uint32
row_number(const RowNumbers *numbers, const Row *row)
{
	uint64 serial = row_serial(row->heap, row->root);
	uint32 low = 0;

	for (uint32 count = numbers->count; count > 1; count -= count / 2)
		if (numbers->rows[low + count / 2].serial <= serial)
			low += count / 2;
	Assert(numbers->rows[low].serial == serial);
	return numbers->rows[low].number;
}
