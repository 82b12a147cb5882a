#include "postgres.h"

#include "executor/tuptable.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

#include "heap/outputs.h"
#include "heap/sorter.h"

/* The outputs twice over, and a label, a distance, a serial and a whole row. */
#define MAX_COLUMNS (2 * MAX_OUTPUTS + 4)

struct Sorter
{
	MemoryContext context;
	int kilobytes;
	bool rereads;
	int count;
	int compared;
	Oid types[MAX_COLUMNS];
	SortSupportData orders[MAX_COLUMNS];

	Tuplesortstate *sort; /* NULL while columns are being declared */
	TupleTableSlot *input;
	int filled;

	TupleTableSlot *output; /* NULL until it is sorted */
	TupleTableSlot *group;  /* the first row of the current one */
	NullableDatum row[MAX_COLUMNS];
};

Sorter *
sorter_begin(int kilobytes, bool rereads)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec sorter", ALLOCSET_DEFAULT_SIZES);
	Sorter *sorter = MemoryContextAllocZero(context, sizeof *sorter);

	sorter->context = context;
	sorter->kilobytes = kilobytes;
	sorter->rereads = rereads;
	return sorter;
}

void
sorter_carry(Sorter *sorter, Oid type)
{
	Assert(!sorter->sort && sorter->count < MAX_COLUMNS);
	sorter->types[sorter->count++] = type;
}

static void
declare_like(Sorter *sorter, Form_pg_attribute column)
{
	MemoryContext caller = MemoryContextSwitchTo(sorter->context);

	Assert(sorter->compared == sorter->count);
	sorter_carry(sorter, column->atttypid);
	prepare_order(&sorter->orders[sorter->compared++], column);
	MemoryContextSwitchTo(caller);
}

void
sorter_declare_outputs(Sorter *sorter, const ScanSpec *spec, int first, int end)
{
	for (int place = first; place < end; place++)
		declare_like(sorter, output_attribute(spec, place));
}

void
sorter_declare(Sorter *sorter, Oid type)
{
	declare_like(sorter, &(FormData_pg_attribute){.atttypid = type});
}

static void
start(Sorter *sorter)
{
	MemoryContext caller = MemoryContextSwitchTo(sorter->context);
	TupleDesc columns = CreateTemplateTupleDesc(sorter->count);
	AttrNumber numbers[MAX_COLUMNS];
	Oid operators[MAX_COLUMNS];
	Oid collations[MAX_COLUMNS];
	bool nulls_first[MAX_COLUMNS] = {false};

	for (int i = 0; i < sorter->count; i++)
		TupleDescInitEntry(columns, (AttrNumber) (i + 1), NULL, sorter->types[i], -1, 0);
	for (int i = 0; i < sorter->compared; i++)
	{
		numbers[i] = (AttrNumber) (i + 1);
		operators[i] = lookup_type_cache(sorter->types[i], TYPECACHE_LT_OPR)->lt_opr;
		collations[i] = sorter->orders[i].ssup_collation;
	}
	sorter->sort = tuplesort_begin_heap(columns, sorter->compared, numbers, operators, collations,
	                                    nulls_first, sorter->kilobytes, NULL,
	                                    sorter->rereads ? TUPLESORT_RANDOMACCESS : TUPLESORT_NONE);
	sorter->input = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
	sorter->group = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	MemoryContextSwitchTo(caller);
}

void
sorter_fill(Sorter *sorter, const NullableDatum *columns, int count)
{
	Assert(!sorter->output && sorter->filled + count <= sorter->count);
	if (!sorter->sort)
		start(sorter);
	for (int i = 0; i < count; i++, sorter->filled++)
	{
		sorter->input->tts_values[sorter->filled] = columns[i].value;
		sorter->input->tts_isnull[sorter->filled] = columns[i].isnull;
	}
	if (sorter->filled < sorter->count)
		return;
	tuplesort_puttupleslot(sorter->sort, ExecStoreVirtualTuple(sorter->input));
	ExecClearTuple(sorter->input);
	sorter->filled = 0;
}

void
sorter_add(Sorter *sorter, Datum last)
{
	sorter_fill(sorter, &(NullableDatum){last}, 1);
	Assert(sorter->filled == 0);
}

void
sorter_rewind(Sorter *sorter)
{
	if (!sorter->sort)
		start(sorter);
	if (sorter->output)
	{
		Assert(sorter->rereads);
		tuplesort_rescan(sorter->sort);
		ExecClearTuple(sorter->group);
		return;
	}

	MemoryContext caller = MemoryContextSwitchTo(sorter->context);

	tuplesort_performsort(sorter->sort);
	sorter->output =
		MakeSingleTupleTableSlot(sorter->input->tts_tupleDescriptor, &TTSOpsMinimalTuple);
	MemoryContextSwitchTo(caller);
}

const NullableDatum *
sorter_next(Sorter *sorter)
{
	TupleTableSlot *slot = sorter->output;

	CHECK_FOR_INTERRUPTS();
	if (!tuplesort_gettupleslot(sorter->sort, true, false, slot, NULL))
		return NULL;
	slot_getallattrs(slot);
	for (int i = 0; i < sorter->count; i++)
		sorter->row[i] = (NullableDatum){slot->tts_values[i], slot->tts_isnull[i]};
	return sorter->row;
}

bool
sorter_starts_group(Sorter *sorter)
{
	TupleTableSlot *group = sorter->group;
	bool differs = TTS_EMPTY(group);

	for (int i = 0; !differs && i < sorter->count - 1; i++)
		differs =
			ApplySortComparator(group->tts_values[i], group->tts_isnull[i], sorter->row[i].value,
		                        sorter->row[i].isnull, &sorter->orders[i]) != 0;
	if (differs)
		slot_getallattrs(ExecCopySlot(group, sorter->output));
	return differs;
}

void
sorter_end(Sorter *sorter)
{
	if (sorter->sort)
		tuplesort_end(sorter->sort);
	MemoryContextDelete(sorter->context);
}
