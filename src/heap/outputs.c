#include "postgres.h"

#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "heap/outputs.h"

int
outputs_count(const ScanSpec *spec)
{
	return spec->output_count + (spec->open_query && spec->whole_row);
}

/* 0 if the Datum itself holds the value. */
static size_t
referenced_size(const ScanSpec *spec, int place, NullableDatum output)
{
	if (place == spec->output_count)
		return datumGetSize(output.value, false, -1);

	Form_pg_attribute column = output_attribute(spec, place);

	return output.isnull || column->attbyval ? 0
	                                         : datumGetSize(output.value, false, column->attlen);
}

size_t
outputs_size(const ScanSpec *spec, const NullableDatum *outputs)
{
	size_t size = 0;

	for (int i = 0; i < outputs_count(spec); i++)
		size += sizeof *outputs + MAXALIGN(referenced_size(spec, i, outputs[i]));
	return size;
}

NullableDatum *
outputs_copy(const ScanSpec *spec, const NullableDatum *outputs, void *into)
{
	int count = outputs_count(spec);
	NullableDatum *copy = into;
	char *data = (char *) (copy + count);

	for (int i = 0; i < count; i++)
	{
		size_t size = referenced_size(spec, i, outputs[i]);

		copy[i] = outputs[i];
		if (size > 0)
			copy[i].value = PointerGetDatum(memcpy(data, DatumGetPointer(outputs[i].value), size));
		data += MAXALIGN(size);
	}
	return copy;
}

void
prepare_order(SortSupport order, Form_pg_attribute column)
{
	Oid less = lookup_type_cache(column->atttypid, TYPECACHE_LT_OPR)->lt_opr;

	if (!OidIsValid(less))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
		        errmsg("values of column \"%s\" cannot be compared", NameStr(column->attname)),
		        errdetail("Type %s has no ordering operator.", format_type_be(column->atttypid)));
	*order =
		(SortSupportData){.ssup_cxt = CurrentMemoryContext, .ssup_collation = column->attcollation};
	PrepareSortSupportFromOrderingOp(less, order);
}

static SortSupport
output_order(ScanSpec *spec, int place)
{
	if (!spec->output_orders[place])
	{
		MemoryContext caller = MemoryContextSwitchTo(spec->context);
		SortSupport order = palloc(sizeof *order);

		prepare_order(order, output_attribute(spec, place));
		spec->output_orders[place] = order;
		MemoryContextSwitchTo(caller);
	}
	return spec->output_orders[place];
}

int
outputs_compare(ScanSpec *spec, int first, int end, const NullableDatum *a, const NullableDatum *b)
{
	int order = 0;

	Assert(end <= spec->output_count);
	for (int i = first; i < end && order == 0; i++)
		order = ApplySortComparator(a[i].value, a[i].isnull, b[i].value, b[i].isnull,
		                            output_order(spec, i));
	return order;
}

NullableDatum
output_text(ScanSpec *spec, int place, const NullableDatum *outputs)
{
	if (outputs[place].isnull)
		return outputs[place];
	if (!spec->output_functions[place])
	{
		FmgrInfo *output = MemoryContextAlloc(spec->context, sizeof *output);
		Oid function;
		bool varlena;

		getTypeOutputInfo(output_attribute(spec, place)->atttypid, &function, &varlena);
		fmgr_info_cxt(function, output, spec->context);
		spec->output_functions[place] = output;
	}
	return (NullableDatum){CStringGetTextDatum(
		OutputFunctionCall(spec->output_functions[place], outputs[place].value))};
}
