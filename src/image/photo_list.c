#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "image/photo_list.h"

#define FIRST_CAPACITY 16

Datum
keep_value(Datum value, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	Datum kept = VARATT_IS_EXTERNAL(stored) && !VARATT_IS_EXTERNAL_ONDISK(stored)
	                 ? PointerGetDatum(detoast_external_attr(stored))
	                 : datumCopy(value, false, -1);

	MemoryContextSwitchTo(caller);
	return kept;
}

void *
make_room(void *items, int count, int *capacity, Size size, MemoryContext context)
{
	Assert(count <= *capacity && count < PG_INT32_MAX / 2);
	if (count < *capacity)
		return items;
	*capacity = Max(2 * count, FIRST_CAPACITY);
	return items ? repalloc_huge(items, *capacity * size)
	             : MemoryContextAlloc(context, *capacity * size);
}

void
photo_list_add(PhotoList *list, Photo photo, MemoryContext context)
{
	list->items = make_room(list->items, list->count, &list->capacity, sizeof photo, context);
	list->items[list->count++] = photo;
}

void
photo_list_clear(PhotoList *list)
{
	while (list->count > 0)
		pfree(DatumGetPointer(list->items[--list->count].value));
}

PhotoArray
photo_array_open(Datum datum)
{
	PhotoArray array = {.array = DatumGetArrayTypeP(datum)};
	Datum *values;

	deconstruct_array(array.array, BYTEAOID, -1, false, TYPALIGN_INT, &values, &array.nulls,
	                  &array.length);
	for (int i = 0; i < array.length; i++)
		if (!array.nulls[i])
			photo_list_add(&array.photos, (Photo){values[i], i, .in_array = true},
			               CurrentMemoryContext);
	return array;
}

Datum
array_result(FunctionCallInfo fcinfo, Datum *values, bool *nulls, int dimensions, int *lengths,
             int *first_subscripts)
{
	Oid type = get_element_type(get_func_rettype(fcinfo->flinfo->fn_oid));
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(type, &length, &by_value, &alignment);
	PG_RETURN_ARRAYTYPE_P(construct_md_array(values, nulls, dimensions, lengths, first_subscripts,
	                                         type, length, by_value, alignment));
}

Datum
photo_array_result(FunctionCallInfo fcinfo, const PhotoArray *array, Datum *values)
{
	return array_result(fcinfo, values, array->nulls, ARR_NDIM(array->array),
	                    ARR_DIMS(array->array), ARR_LBOUND(array->array));
}
