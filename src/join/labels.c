#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "heap/outputs.h"
#include "join/labels.h"

LabelOrder
label_order(const ScanSpec *spec, int place, Oid other_type)
{
	FormData_pg_attribute text = {
		.atttypid = TEXTOID, .attlen = -1, .attcollation = C_COLLATION_OID};
	Form_pg_attribute column = output_attribute(spec, place);
	LabelOrder order = {.as_text = getBaseType(column->atttypid) != getBaseType(other_type)};

	if (order.as_text)
		column = &text;
	order.by_value = column->attbyval;
	order.length = column->attlen;
	prepare_order(&order.order, column);
	return order;
}

NullableDatum
label_of(const LabelOrder *order, ScanSpec *spec, int place, const NullableDatum *outputs)
{
	NullableDatum label = outputs[place];

	if (!order->as_text || label.isnull)
		return label;

	/* These two print with padding that does not count: 7.0 is 7, and 'ada  ' is 'ada'. */
	switch (getBaseType(output_attribute(spec, place)->atttypid))
	{
		case NUMERICOID:
			label.value = CStringGetTextDatum(numeric_normalize(DatumGetNumeric(label.value)));
			return label;
		case BPCHAROID:
			return (NullableDatum){DirectFunctionCall1(rtrim1, label.value)};
		default:
			return output_text(spec, place, outputs);
	}
}
