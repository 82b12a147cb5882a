/* Runs the code in pixels/ inside a backend: its memory, errors and interrupts are the server's. */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/host_limits.h"
#include "common/pixels/host.h"
#include "compat.h"
#include "image/photo.h"
#include "settings.h"

/* Any server has this much for one image, so the limit need not be looked up. */
#define ALWAYS_ALLOWED_BYTES (64 << 20)

/* Where photo_try_decode wants faults to go. Decoders hold nothing that only an abort releases. */
static sigjmp_buf *fault_catcher;
static char *caught_fault;

void *
host_alloc(size_t bytes)
{
	void *memory = palloc_extended(bytes, MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM);

	if (!memory)
		host_fail(IMAGE_NO_MEMORY, "Failed on %zu bytes for an image", bytes);
	return memory;
}

void
host_check_memory(size_t bytes)
{
	if (bytes > ALWAYS_ALLOWED_BYTES && bytes > cpu_memory_limit_bytes(cpu_memory_limit_mb))
		host_fail(IMAGE_TOO_LARGE, "Decoding takes %zu MB, more than facevec.cpu_memory_limit",
		          bytes >> 20);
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
	if (fault_catcher)
	{
		caught_fault = psprintf("%s: %s", faults[fault].message, detail);
		siglongjmp(*fault_catcher, 1);
	}
	ereport(
		ERROR,
		(errcode(faults[fault].code), errmsg("%s", faults[fault].message), errdetail("%s.", detail),
	     fault == IMAGE_UNSUPPORTED
	         ? errhint(
				   "Give the bytes of a JPEG, PNG, WebP, HEIC, AVIF, TIFF, GIF, BMP, PGM or PPM file.")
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

char *
photo_try_decode(Bytes file, Image *image)
{
	sigjmp_buf catcher;

	caught_fault = NULL;
	PG_TRY();
	{
		fault_catcher = &catcher;
		if (sigsetjmp(catcher, 0) == 0)
			*image = image_decode(file);
	}
	PG_FINALLY();
	{
		fault_catcher = NULL;
	}
	PG_END_TRY();
	return caught_fault;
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

Image
fit_to_frame(Image image, Frame frame)
{
	if (!frame.resizes && !has_size(image, frame.width, frame.height))
		ereport(ERROR,
		        (errcode(ERRCODE_DATA_EXCEPTION),
		         errmsg("image is %d x %d, but the model is for %d x %d", upright_width(image),
		                upright_height(image), frame.width, frame.height),
		         errdetail("A model that is given no size takes that of its first training image."),
		         errhint("Resize the image with face_image(photo, %d, %d), or train with "
		                 "eigenfaces(photo, components, width, height).",
		                 frame.width, frame.height)));
	return image_resize(image, frame.width, frame.height);
}

static void
name_photo(void *argument)
{
	const Photo *photo = argument;

	errcontext("image %d of the %s", photo->index + 1, photo->in_array ? "array" : "aggregate");
}

/* With a frame, the image is also fitted to it. */
static Image
decode_naming(const Photo *photo, const Frame *frame)
{
	ErrorContextCallback context = {error_context_stack, name_photo, (void *) photo};

	CHECK_FOR_INTERRUPTS();
	error_context_stack = &context;

	Image image = photo_decode(photo->value);

	if (frame)
		image = fit_to_frame(image, *frame);
	error_context_stack = context.previous;
	return image;
}

Image
photo_decode_one(const Photo *photo)
{
	return decode_naming(photo, NULL);
}

void
photo_fit(const Photo *photo, Frame frame, uint8 *pixels)
{
	MemoryContext caller = photo_begin();

	memcpy(pixels, decode_naming(photo, &frame).pixels, frame_pixels(frame));
	photo_end(caller);
}

bool
photo_fit_in_process(const Photo *photo, Frame frame, uint8 *pixels)
{
	MemoryContext caller = photo_begin();
	Photo fetched = *photo;

	fetched.value = PointerGetDatum(DatumGetByteaPP(photo->value));

	bool in_process = !image_is_decoded_apart(photo_bytes(fetched.value));

	if (in_process)
		memcpy(pixels, decode_naming(&fetched, &frame).pixels, frame_pixels(frame));
	photo_end(caller);
	return in_process;
}
