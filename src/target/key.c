/* A row's key, as the SQL functions return it. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "heap/outputs.h"
#include "target/target.h"

static const NullableDatum null_datum = {.isnull = true};

NullableDatum
key_id(const Target *target, const NullableDatum *outputs)
{
	if (target->key_count != 1 || outputs[0].isnull)
		return null_datum;

	Oid type = output_attribute(&target->spec, 0)->atttypid;

	switch (type < FirstNormalObjectId ? type : getBaseType(type))
	{
		case INT2OID:
			return (NullableDatum){Int64GetDatum(DatumGetInt16(outputs[0].value))};
		case INT4OID:
			return (NullableDatum){Int64GetDatum(DatumGetInt32(outputs[0].value))};
		case INT8OID:
			return outputs[0];
		default:
			return null_datum;
	}
}

static TupleDesc
key_record(Target *target)
{
	if (!target->key_record)
	{
		MemoryContext caller = MemoryContextSwitchTo(target->spec.context);
		TupleDesc record = CreateTemplateTupleDesc(target->key_count);

		for (int i = 0; i < target->key_count; i++)
			TupleDescCopyEntry(record, i + 1, RelationGetDescr(target->spec.relation),
			                   target->spec.outputs[i]);
		target->key_record = BlessTupleDesc(record);
		MemoryContextSwitchTo(caller);
	}
	return target->key_record;
}

/* A key of several columns reads as ROW(a, b)::text does. */
NullableDatum
key_text(Target *target, const NullableDatum *outputs)
{
	Datum values[MAX_OUTPUTS];
	bool nulls[MAX_OUTPUTS];
	NullableDatum id = key_id(target, outputs);
	char digits[MAXINT8LEN + 1];

	if (!id.isnull)
		return (NullableDatum){PointerGetDatum(
			cstring_to_text_with_len(digits, pg_lltoa(DatumGetInt64(id.value), digits)))};
	if (target->key_count <= 1)
		return target->key_count ? output_text(&target->spec, 0, outputs) : null_datum;
	for (int i = 0; i < target->key_count; i++)
	{
		values[i] = outputs[i].value;
		nulls[i] = outputs[i].isnull;
	}

	Datum record = HeapTupleGetDatum(heap_form_tuple(key_record(target), values, nulls));

	return (NullableDatum){CStringGetTextDatum(OidOutputFunctionCall(F_RECORD_OUT, record))};
}
