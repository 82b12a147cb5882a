/* Runs the code in pixels/ inside a backend: its memory, errors and interrupts are the server's. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "image/photo.h"
#include "common/pixels/host.h"

void *
host_alloc(size_t bytes)
{
	return palloc(bytes);
}

void
host_defer(void (*call)(void *), void *argument)
{
	MemoryContextCallback *callback = palloc(sizeof *callback);

	*callback = (MemoryContextCallback){.func = call, .arg = argument};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
}

void
host_poll(void)
{
	CHECK_FOR_INTERRUPTS();
}

void
host_fail(ImageFault fault, const char *cause, ...)
{
	static const struct
	{
		int code;
		const char *message;
	} faults[] = {
		[IMAGE_CORRUPT] = {ERRCODE_INVALID_BINARY_REPRESENTATION, "image is corrupt"},
		[IMAGE_CUT_OFF] = {ERRCODE_INVALID_BINARY_REPRESENTATION, "image is cut off"},
		[IMAGE_UNSUPPORTED] = {ERRCODE_FEATURE_NOT_SUPPORTED, "image format is not supported"},
		[IMAGE_TOO_LARGE] = {ERRCODE_PROGRAM_LIMIT_EXCEEDED, "image is too large"},
		[IMAGE_NO_MEMORY] = {ERRCODE_OUT_OF_MEMORY, "out of memory"},
	};
	char detail[256];
	va_list arguments;

	va_start(arguments, cause);
	vsnprintf(detail, sizeof detail, cause, arguments);
	va_end(arguments);
	ereport(ERROR, (errcode(faults[fault].code), errmsg("%s", faults[fault].message),
	                errdetail("%s.", detail),
	                fault == IMAGE_UNSUPPORTED
	                    ? errhint("Give the bytes of a JPEG, PNG, BMP, PGM or PPM file.")
	                    : 0));
}

MemoryContext
photo_begin(void)
{
	return MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "facevec image", ALLOCSET_DEFAULT_SIZES));
}

void
photo_end(MemoryContext caller)
{
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

Bytes
photo_bytes(Datum photo)
{
	bytea *file = DatumGetByteaPP(photo);

	return (Bytes){(const uint8_t *) VARDATA_ANY(file), VARSIZE_ANY_EXHDR(file)};
}

Image
photo_decode(Datum photo)
{
	return image_decode(photo_bytes(photo));
}

bytea *
photo_to_png(Image image, MemoryContext caller)
{
	Bytes png = image_to_png(image);
	bytea *result = MemoryContextAlloc(caller, VARHDRSZ + png.size);

	SET_VARSIZE(result, VARHDRSZ + png.size);
	memcpy(VARDATA(result), png.data, png.size);
	return result;
}

void
check_requested_size(int width, int height, int max_pixels)
{
	if (width < 1 || height < 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("width and height must be at least 1")));
	if (width > MAX_IMAGE_SIDE || height > MAX_IMAGE_SIDE || (int64) width * height > max_pixels)
		ereport(ERROR,
		        (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		         errmsg("size of %d x %d pixels is too large", width, height),
		         errdetail("The limit is %d pixels, and %d a side.", max_pixels, MAX_IMAGE_SIDE),
		         errhint("Give a smaller width and height.")));
}

Photos
photos_from_array(Datum array)
{
	Photos photos = {.array = DatumGetArrayTypeP(array)};

	deconstruct_array(photos.array, BYTEAOID, -1, false, TYPALIGN_INT, &photos.photos,
	                  &photos.nulls, &photos.count);
	return photos;
}

static void
name_element(void *index)
{
	errcontext("image %d of the array", *(int *) index + 1);
}

Image
photos_decode(const Photos *photos, int index)
{
	ErrorContextCallback context = {error_context_stack, name_element, &index};

	CHECK_FOR_INTERRUPTS();
	error_context_stack = &context;

	Image image = photo_decode(photos->photos[index]);

	error_context_stack = context.previous;
	return image;
}

ArrayType *
photos_result(const Photos *photos, Datum *values, Oid type)
{
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(type, &length, &by_value, &alignment);
	return construct_md_array(values, photos->nulls, ARR_NDIM(photos->array),
	                          ARR_DIMS(photos->array), ARR_LBOUND(photos->array), type, length,
	                          by_value, alignment);
}
