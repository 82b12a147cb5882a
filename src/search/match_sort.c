#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "heap/outputs.h"
#include "heap/sorter.h"
#include "search/match_sort.h"

/* Flipping it makes a bigint sort as the serial does. */
#define SIGN_BIT ((uint64) 1 << 63)

/* The sorter's columns are any label, the distance, the key, the serial, and then all outputs. */
struct MatchSort
{
	Sorter *sorter;
	int key_count;
	int label;
	int output_count;
	Match *current; /* NULL until it is sorted */
};

MatchSort *
match_sort_begin(const ScanSpec *spec, int key_count, int label)
{
	MatchSort *sort = palloc(sizeof *sort);
	Sorter *sorter = sorter_begin(work_mem, false);

	*sort = (MatchSort){sorter, key_count, label, outputs_count(spec)};
	if (label != NO_LABEL)
		sorter_declare_outputs(sorter, spec, label, label + 1);
	sorter_declare(sorter, FLOAT8OID);
	sorter_declare_outputs(sorter, spec, 0, key_count);
	sorter_declare(sorter, INT8OID);
	for (int place = 0; place < sort->output_count; place++)
		sorter_carry(sorter, place < spec->output_count ? output_attribute(spec, place)->atttypid
		                                                : RECORDOID);
	return sort;
}

void
match_sort_add(MatchSort *sort, const Match *match)
{
	uint64 serial = row_serial(match->heap, match->root);

	if (sort->label != NO_LABEL)
		sorter_fill(sort->sorter, &match->outputs[sort->label], 1);
	sorter_fill(sort->sorter, &(NullableDatum){Float8GetDatum(match->distance)}, 1);
	sorter_fill(sort->sorter, match->outputs, sort->key_count);
	sorter_fill(sort->sorter, &(NullableDatum){UInt64GetDatum(serial ^ SIGN_BIT)}, 1);
	sorter_fill(sort->sorter, match->outputs, sort->output_count);
}

const Match *
match_sort_next(MatchSort *sort)
{
	if (!sort->current)
	{
		sort->current =
			MemoryContextAlloc(GetMemoryChunkContext(sort),
		                       sizeof(Match) + sort->output_count * sizeof(NullableDatum));
		sorter_rewind(sort->sorter);
	}

	const NullableDatum *row = sorter_next(sort->sorter);

	if (!row)
		return NULL;

	const NullableDatum *distance = row + (sort->label != NO_LABEL);
	const NullableDatum *flipped = distance + 1 + sort->key_count;
	uint64 serial = DatumGetUInt64(flipped->value) ^ SIGN_BIT;

	*sort->current = (Match){.distance = DatumGetFloat8(distance->value),
	                         .root = serial_root(serial),
	                         .heap = serial_heap(serial)};
	memcpy(sort->current->outputs, flipped + 1, sort->output_count * sizeof(NullableDatum));
	return sort->current;
}

void
match_sort_end(MatchSort *sort)
{
	sorter_end(sort->sorter);
	if (sort->current)
		pfree(sort->current);
	pfree(sort);
}
