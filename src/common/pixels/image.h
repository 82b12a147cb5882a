/* Grey images: from files, to other sizes, to hashes and to PNG. Every step equals Pillow's. */
#ifndef FACEVEC_COMMON_PIXELS_IMAGE_H
#define FACEVEC_COMMON_PIXELS_IMAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A 200-megapixel phone takes 16,320 x 12,240. */
#define MAX_IMAGE_PIXELS 250000000
/* Resampling takes 56 bytes for each pixel of a side. */
#define MAX_IMAGE_SIDE 1000000

/* What makes stored pixels upright: the flips first, then the transposition. */
typedef struct Orientation
{
	bool flip_x;
	bool flip_y;
	bool transpose;
} Orientation;

/* Pixels stay as they are stored: turning a photo costs more than shrinking it. */
typedef struct Image
{
	int width;
	int height;
	const uint8_t *pixels; /* [height][width]; may point into the file */
	Orientation orientation;
} Image;

typedef struct Bytes
{
	const uint8_t *data;
	size_t size;
} Bytes;

static inline int
upright_width(Image image)
{
	return image.orientation.transpose ? image.height : image.width;
}

static inline int
upright_height(Image image)
{
	return image.orientation.transpose ? image.width : image.height;
}

static inline bool
has_size(Image image, int width, int height)
{
	return upright_width(image) == width && upright_height(image) == height;
}

extern Image image_decode(Bytes file);

/* Such as "JPEG", by the first bytes alone. NULL unless it is a format that is read. */
extern const char *image_format(Bytes file);

/* Whether decoding the file takes much longer than copying it. */
extern bool image_is_compressed(Bytes file);

/* Whether it takes another process, which may hang. */
extern bool image_is_decoded_apart(Bytes file);

/* The upright image at this size, by Lanczos resampling where the size differs. */
extern Image image_resize(Image image, int width, int height);

typedef struct ResizePass
{
	bool vertical;
	int inputs;
	int outputs;
	bool flipped;
} ResizePass;

/* The passes that image_resize makes over the stored pixels, and the image that they leave. */
typedef struct ResizePlan
{
	ResizePass passes[2];
	int count;
	Image result; /* without pixels, and not yet upright */
} ResizePlan;

extern ResizePlan plan_resize(Image image, int width, int height);

/* The image must be upright. */
extern Bytes image_to_png(Image image);

typedef struct HashKind
{
	int width;
	int height;
	uint64_t (*bits)(const uint8_t *pixels); /* of an upright image of that size */
} HashKind;

extern const HashKind average_hash;
extern const HashKind difference_hash;
extern const HashKind dct_hash;

extern uint64_t image_hash(Image image, HashKind kind);

#endif
