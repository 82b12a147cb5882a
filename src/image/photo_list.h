/* Many photos: the elements of an array, or the rows that an aggregate has been given. */
#ifndef FACEVEC_IMAGE_PHOTO_LIST_H
#define FACEVEC_IMAGE_PHOTO_LIST_H

#include "fmgr.h"
#include "utils/array.h"

#include "image/photo.h"

typedef struct PhotoList
{
	Photo *items;
	int count;
	int capacity;
} PhotoList;

/* A copy that outlasts its row. A TOAST pointer stays one: it is good for the whole statement. */
extern Datum keep_value(Datum value, MemoryContext context);

/* Returns `items`, grown by doubling until it has room for one more than `count`. */
extern void *make_room(void *items, int count, int *capacity, Size size, MemoryContext context);

extern void photo_list_add(PhotoList *list, Photo photo, MemoryContext context);

/* Frees the values, which must come from keep_value. */
extern void photo_list_clear(PhotoList *list);

typedef struct PhotoArray
{
	ArrayType *array;
	bool *nulls;
	int length;
	PhotoList photos; /* the elements that are not NULL */
} PhotoArray;

extern PhotoArray photo_array_open(Datum array);

/* These two build the array that the called function returns. The first has the photos' shape. */
extern Datum photo_array_result(FunctionCallInfo fcinfo, const PhotoArray *array, Datum *values);
extern Datum array_result(FunctionCallInfo fcinfo, Datum *values, bool *nulls, int dimensions,
                          int *lengths, int *first_subscripts);

#endif
