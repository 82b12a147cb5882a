/* JPEG, by libjpeg-turbo. */
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "common/pixels/formats.h"

/* Each scan walks the whole image, and an empty one takes a few bytes. Real files have ten. */
#define MAX_SCANS 100
#define EXIF_PREFIX "Exif\0"
/* The library gets the file in pieces, so that no stretch of it is read without a poll. */
#define PIECE_BYTES (1 << 20)

typedef struct Decoder
{
	struct jpeg_decompress_struct jpeg; /* first, so that callbacks find the rest */
	struct jpeg_error_mgr errors;
	struct jpeg_progress_mgr progress;
	struct jpeg_source_mgr source;
	Bytes unread;
	bool has_exif;
	Orientation orientation;
} Decoder;

static void
on_error(j_common_ptr jpeg)
{
	char text[JMSG_LENGTH_MAX];
	ImageFault fault = IMAGE_CORRUPT;

	switch (jpeg->err->msg_code)
	{
		case JERR_BAD_PRECISION:
		case JERR_SOF_UNSUPPORTED:
		case JERR_CONVERSION_NOTIMPL:
			fault = IMAGE_UNSUPPORTED;
			break;
		case JERR_IMAGE_TOO_BIG:
			fault = IMAGE_TOO_LARGE;
			break;
		case JERR_OUT_OF_MEMORY:
			fault = IMAGE_NO_MEMORY;
			break;
		default:
			break;
	}
	jpeg->err->format_message(jpeg, text);
	host_fail(fault, "JPEG decoding failed: %s", text);
}

/* After these warnings the library invents pixels. The others are quirks that cameras have. */
static void
on_message(j_common_ptr jpeg, int level)
{
	int code = jpeg->err->msg_code;

	if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
	                  code == JWRN_MUST_RESYNC || code == JWRN_ARITH_BAD_CODE))
		on_error(jpeg);
}

static void
on_progress(j_common_ptr jpeg)
{
	host_poll();
	if (((j_decompress_ptr) jpeg)->input_scan_number > MAX_SCANS)
		host_fail(IMAGE_TOO_LARGE, "The JPEG file has more than %d scans", MAX_SCANS);
}

static boolean
next_piece(j_decompress_ptr jpeg)
{
	Bytes *unread = &((Decoder *) jpeg)->unread;
	size_t size = unread->size < PIECE_BYTES ? unread->size : PIECE_BYTES;

	host_poll();
	if (size == 0)
		host_fail(IMAGE_CUT_OFF, "The JPEG file ends before its image does");
	jpeg->src->next_input_byte = unread->data;
	jpeg->src->bytes_in_buffer = size;
	*unread = (Bytes){unread->data + size, unread->size - size};
	return TRUE;
}

static void
skip_bytes(j_decompress_ptr jpeg, long count)
{
	size_t left = count > 0 ? count : 0;

	while (left > jpeg->src->bytes_in_buffer)
	{
		left -= jpeg->src->bytes_in_buffer;
		next_piece(jpeg);
	}
	jpeg->src->next_input_byte += left;
	jpeg->src->bytes_in_buffer -= left;
}

static void
do_nothing(j_decompress_ptr jpeg)
{
	(void) jpeg;
}

/* Reads an APP1 segment in place: the pieces are parts of one buffer. */
static boolean
on_app1(j_decompress_ptr jpeg)
{
	const uint8_t *segment = jpeg->src->next_input_byte;
	Decoder *decoder = (Decoder *) jpeg;

	skip_bytes(jpeg, 2);

	long size = (long) read_unsigned(segment, 2, true) - 2;

	skip_bytes(jpeg, size);
	if (!decoder->has_exif && size >= (long) sizeof EXIF_PREFIX &&
	    memcmp(segment + 2, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0)
	{
		decoder->orientation =
			exif_orientation((Bytes){segment + 2 + sizeof EXIF_PREFIX, size - sizeof EXIF_PREFIX});
		decoder->has_exif = true;
	}
	return TRUE;
}

static void
destroy(void *jpeg)
{
	jpeg_destroy_decompress(jpeg);
}

static j_decompress_ptr
open_decoder(Bytes file)
{
	Decoder *decoder = host_alloc(sizeof *decoder);

	*decoder = (Decoder){
		.progress.progress_monitor = on_progress,
		.source = {.init_source = do_nothing,
	               .fill_input_buffer = next_piece,
	               .skip_input_data = skip_bytes,
	               .resync_to_restart = jpeg_resync_to_restart,
	               .term_source = do_nothing},
		.unread = file,
	};
	decoder->jpeg.err = jpeg_std_error(&decoder->errors);
	decoder->errors.error_exit = on_error;
	decoder->errors.emit_message = on_message;
	host_defer(destroy, &decoder->jpeg);
	jpeg_create_decompress(&decoder->jpeg);
	decoder->jpeg.progress = &decoder->progress;
	decoder->jpeg.src = &decoder->source;
	jpeg_set_marker_processor(&decoder->jpeg, JPEG_APP0 + 1, on_app1);
	return &decoder->jpeg;
}

/* Inks are stored inverted, as Adobe's programs write them. */
static void
grey_from_cmyk(uint8_t *grey, const uint8_t *cmyk, int width)
{
	for (int x = 0; x < width; x++, cmyk += 4)
	{
		uint32_t rgb[3];

		for (int i = 0; i < 3; i++)
			rgb[i] = (cmyk[i] * cmyk[3] + 127) / 255;
		grey[x] = luma(rgb[0], rgb[1], rgb[2]);
	}
}

Image
decode_jpeg(Bytes file)
{
	j_decompress_ptr jpeg = open_decoder(file);

	jpeg_read_header(jpeg, TRUE);
	check_image_size(jpeg->image_width, jpeg->image_height);

	/* The file's own luma would be quicker, but differs from Pillow's where colours clip. */
	if (jpeg->out_color_space != JCS_GRAYSCALE && jpeg->out_color_space != JCS_CMYK)
		jpeg->out_color_space = JCS_EXT_RGBX;

	int width = jpeg->image_width;
	int height = jpeg->image_height;
	uint8_t *pixels = host_alloc((size_t) width * height);
	/* Misaligned on purpose: the library writes an aligned row past the cache, at half the speed.
	 */
	uint32_t *colours = (uint32_t *) host_alloc((width + 1) * sizeof *colours) + 1;

	/* The library's large buffers come last, so that a host can refuse the image before them. */
	jpeg_start_decompress(jpeg);
	for (int y = 0; y < height; y++)
	{
		uint8_t *grey = pixels + (size_t) y * width;
		JSAMPROW row = jpeg->out_color_space == JCS_GRAYSCALE ? grey : (JSAMPROW) colours;

		jpeg_read_scanlines(jpeg, &row, 1);
		if (jpeg->out_color_space == JCS_EXT_RGBX)
			grey_from_colour(grey, colours, width, LAYOUT_RGBX);
		else if (jpeg->out_color_space == JCS_CMYK)
			grey_from_cmyk(grey, row, width);
	}
	return (Image){width, height, pixels, ((Decoder *) jpeg)->orientation};
}
