/* The columns that travel with a row: its key and labels. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "search/target.h"
#include "type/facevec.h"

static const NullableDatum null_datum = {.isnull = true};

static Form_pg_attribute
carried_attribute(const Target *target, int place)
{
	return target_attribute(target, target->carried[place]);
}

NullableDatum *
carried_copy(const Target *target, const NullableDatum *carried)
{
	/* Plain SQL cannot fetch a row again, so the whole row follows the carried columns. */
	bool with_row = target->plain_sql && target->whole_row;
	int count = target->carried_count;

	if (count + with_row == 0)
		return NULL;

	NullableDatum *copy = palloc((count + with_row) * sizeof *copy);

	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute column = carried_attribute(target, i);

		copy[i] = carried[i];
		if (!copy[i].isnull && !column->attbyval)
			copy[i].value = datumCopy(copy[i].value, false, column->attlen);
	}
	if (with_row)
		copy[count] = (NullableDatum){datumCopy(carried[count].value, false, -1)};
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

int
carried_compare(Target *target, int place, const NullableDatum *a, const NullableDatum *b)
{
	if (!target->orders[place])
	{
		MemoryContext caller = MemoryContextSwitchTo(target->context);
		SortSupport order = palloc(sizeof *order);

		prepare_order(order, carried_attribute(target, place));
		target->orders[place] = order;
		MemoryContextSwitchTo(caller);
	}
	return ApplySortComparator(a[place].value, a[place].isnull, b[place].value, b[place].isnull,
	                           target->orders[place]);
}

int
key_compare(Target *target, const NullableDatum *a, const NullableDatum *b)
{
	int order = 0;

	for (int i = 0; i < target->key_count && order == 0; i++)
		order = carried_compare(target, i, a, b);
	return order;
}

NullableDatum
carried_text(Target *target, int place, const NullableDatum *carried)
{
	if (carried[place].isnull)
		return null_datum;
	if (!target->outputs[place])
	{
		FmgrInfo *output = MemoryContextAlloc(target->context, sizeof *output);
		Oid function;
		bool varlena;

		getTypeOutputInfo(carried_attribute(target, place)->atttypid, &function, &varlena);
		fmgr_info_cxt(function, output, target->context);
		target->outputs[place] = output;
	}
	return (NullableDatum){
		CStringGetTextDatum(OutputFunctionCall(target->outputs[place], carried[place].value))};
}

NullableDatum
key_id(const Target *target, const NullableDatum *carried)
{
	if (target->key_count != 1 || carried[0].isnull)
		return null_datum;

	Oid type = carried_attribute(target, 0)->atttypid;

	switch (type < FirstNormalObjectId ? type : getBaseType(type))
	{
		case INT2OID:
			return (NullableDatum){Int64GetDatum(DatumGetInt16(carried[0].value))};
		case INT4OID:
			return (NullableDatum){Int64GetDatum(DatumGetInt32(carried[0].value))};
		case INT8OID:
			return carried[0];
		default:
			return null_datum;
	}
}

static TupleDesc
key_record(Target *target)
{
	if (!target->key_record)
	{
		MemoryContext caller = MemoryContextSwitchTo(target->context);
		TupleDesc record = CreateTemplateTupleDesc(target->key_count);

		for (int i = 0; i < target->key_count; i++)
			TupleDescCopyEntry(record, i + 1, RelationGetDescr(target->relation),
			                   target->carried[i]);
		target->key_record = BlessTupleDesc(record);
		MemoryContextSwitchTo(caller);
	}
	return target->key_record;
}

/* A key of several columns reads as ROW(a, b)::text does. */
NullableDatum
key_text(Target *target, const NullableDatum *carried)
{
	Datum values[MAX_CARRIED];
	bool nulls[MAX_CARRIED];
	NullableDatum id = key_id(target, carried);
	char digits[MAXINT8LEN + 1];

	if (!id.isnull)
		return (NullableDatum){PointerGetDatum(
			cstring_to_text_with_len(digits, pg_lltoa(DatumGetInt64(id.value), digits)))};
	if (target->key_count <= 1)
		return target->key_count ? carried_text(target, 0, carried) : null_datum;
	for (int i = 0; i < target->key_count; i++)
	{
		values[i] = carried[i].value;
		nulls[i] = carried[i].isnull;
	}

	Datum record = HeapTupleGetDatum(heap_form_tuple(key_record(target), values, nulls));

	return (NullableDatum){CStringGetTextDatum(OidOutputFunctionCall(F_RECORD_OUT, record))};
}
