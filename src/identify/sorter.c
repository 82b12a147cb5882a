#include "postgres.h"

#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/typcache.h"

#include "identify/sorter.h"

Sorter *
sorter_begin(Target *target, int first, int end, int repeats, Oid last_type)
{
	int count = repeats * (end - first) + 1;
	TupleDesc columns = CreateTemplateTupleDesc(count);
	AttrNumber numbers[MAX_SORTER_COLUMNS];
	Oid operators[MAX_SORTER_COLUMNS];
	Oid collations[MAX_SORTER_COLUMNS];
	bool nulls_first[MAX_SORTER_COLUMNS] = {false};
	Sorter *sorter = palloc0(sizeof *sorter);

	for (int i = 0; i < count; i++)
	{
		Oid type = last_type;

		collations[i] = InvalidOid;
		if (i < count - 1)
		{
			Form_pg_attribute column =
				spec_attribute(&target->spec, target->spec.outputs[first + i % (end - first)]);
			SortSupportData order;

			prepare_order(&order, column); /* for its error, if the type has no order */
			type = column->atttypid;
			collations[i] = column->attcollation;
		}
		numbers[i] = (AttrNumber) (i + 1);
		operators[i] = lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr;
		TupleDescInitEntry(columns, numbers[i], NULL, type, -1, 0);
	}
	sorter->sort = tuplesort_begin_heap(columns, count, numbers, operators, collations, nulls_first,
	                                    work_mem, NULL, TUPLESORT_RANDOMACCESS);
	sorter->input = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
	return sorter;
}

void
sorter_fill(Sorter *sorter, const NullableDatum *columns, int count)
{
	for (int i = 0; i < count; i++, sorter->filled++)
	{
		sorter->input->tts_values[sorter->filled] = columns[i].value;
		sorter->input->tts_isnull[sorter->filled] = columns[i].isnull;
	}
}

void
sorter_add(Sorter *sorter, Datum last)
{
	sorter_fill(sorter, &(NullableDatum){last}, 1);
	tuplesort_puttupleslot(sorter->sort, ExecStoreVirtualTuple(sorter->input));
	ExecClearTuple(sorter->input);
	sorter->filled = 0;
}

void
sorter_rewind(Sorter *sorter)
{
	if (sorter->output)
	{
		tuplesort_rescan(sorter->sort);
		return;
	}
	tuplesort_performsort(sorter->sort);
	sorter->output =
		MakeSingleTupleTableSlot(sorter->input->tts_tupleDescriptor, &TTSOpsMinimalTuple);
}

const NullableDatum *
sorter_next(Sorter *sorter)
{
	TupleTableSlot *slot = sorter->output;

	CHECK_FOR_INTERRUPTS();
	if (!tuplesort_gettupleslot(sorter->sort, true, false, slot, NULL))
		return NULL;
	slot_getallattrs(slot);
	for (int i = 0; i < slot->tts_nvalid; i++)
		sorter->row[i] = (NullableDatum){slot->tts_values[i], slot->tts_isnull[i]};
	return sorter->row;
}

void
sorter_end(Sorter *sorter)
{
	if (sorter->output)
		ExecDropSingleTupleTableSlot(sorter->output);
	ExecDropSingleTupleTableSlot(sorter->input);
	tuplesort_end(sorter->sort);
	pfree(sorter);
}
