/*
 * What the code in this folder needs from the program it is linked into. It includes no server
 * header, so that it is fuzzed alone.
 *
 * host_fail and host_poll may leave by a long jump, even from inside libjpeg or libpng. Nothing
 * leaks, because the host frees all memory and runs the deferred calls when an image is done with.
 */
#ifndef FACEVEC_COMMON_PIXELS_HOST_H
#define FACEVEC_COMMON_PIXELS_HOST_H

#include "common/pixels/image.h"

typedef enum ImageFault
{
	IMAGE_CORRUPT,
	IMAGE_CUT_OFF,
	IMAGE_UNSUPPORTED,
	IMAGE_TOO_LARGE,
	IMAGE_NO_MEMORY,
} ImageFault;

/* The loaders of libvips that are allowed. */
typedef enum FormatReader
{
	READER_GIF,
	READER_HEIF,
	READER_TIFF,
	READER_WEBP,
	READER_COUNT,
} FormatReader;

/* Has the file decoded in another process. `format` names it in errors. */
extern Image host_decode_apart(Bytes file, FormatReader reader, const char *format);

/* Never NULL, and not zeroed. */
extern void *host_alloc(size_t bytes);

/* Fails if one image may not take this much, besides its grey pixels. */
extern void host_check_memory(size_t bytes);

/* The call runs before the memory of host_alloc is freed. */
extern void host_defer(void (*call)(void *), void *argument);

/* A chance to cancel. */
extern void host_poll(void);

/* `cause` is a sentence without its full stop. */
extern void host_fail(ImageFault fault, const char *cause, ...)
	__attribute__((noreturn, format(printf, 2, 3)));

#endif
