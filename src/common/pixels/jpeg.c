/* JPEG, by libjpeg-turbo. */
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "common/pixels/formats.h"
#include "common/pixels/orientation.h"

/*
 * Each scan walks the whole image, and an empty one takes a few bytes. Real files have ten. The
 * largest image may have this many, and a smaller one as many as take the same time.
 */
#define SCANS_OF_LARGEST 100
#define XMP_PREFIX "http://ns.adobe.com/xap/1.0/"
/* The library gets the file in pieces, so that no stretch of it is read without a poll. */
#define PIECE_BYTES (1 << 20)

typedef struct Decoder
{
	struct jpeg_decompress_struct jpeg; /* first, so that callbacks find the rest */
	struct jpeg_error_mgr errors;
	struct jpeg_progress_mgr progress;
	struct jpeg_source_mgr source;
	Bytes unread;
	bool past_end; /* the library has been given an end marker that the file lacks */
	Bytes exif;
	uint8_t *joined_exif; /* once there is a second segment */
	Bytes xmp;
} Decoder;

static _Noreturn void
fail_cut_off(void)
{
	host_fail(IMAGE_CUT_OFF, "The JPEG file ends before its image does");
}

static void
on_error(j_common_ptr jpeg)
{
	char text[JMSG_LENGTH_MAX];
	ImageFault fault = IMAGE_CORRUPT;

	if (((Decoder *) jpeg)->past_end)
		fail_cut_off();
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

/*
 * The library fills in for damaged data with a warning, which Pillow ignores too. Past the end of
 * the file, a warning means that more than the end marker is missing.
 */
static void
on_message(j_common_ptr jpeg, int level)
{
	if (level < 0 && ((Decoder *) jpeg)->past_end)
		fail_cut_off();
}

static void
on_progress(j_common_ptr common)
{
	j_decompress_ptr jpeg = (j_decompress_ptr) common;
	int64_t pixels = (int64_t) jpeg->image_width * jpeg->image_height;

	host_poll();
	if (jpeg->input_scan_number * pixels > (int64_t) SCANS_OF_LARGEST * MAX_IMAGE_PIXELS)
		host_fail(IMAGE_TOO_LARGE, "The JPEG file has more than %d scans, too many for its size",
		          jpeg->input_scan_number - 1);
}

static boolean
next_piece(j_decompress_ptr jpeg)
{
	static const uint8_t end_marker[] = {0xff, JPEG_EOI};
	Decoder *decoder = (Decoder *) jpeg;
	Bytes piece = {decoder->unread.data, MIN(decoder->unread.size, PIECE_BYTES)};

	host_poll();
	decoder->unread = bytes_after(decoder->unread, piece.size);
	if (piece.size == 0)
	{
		/* Arithmetic decoding gives no warning if its data ends early. */
		if (decoder->past_end || jpeg->input_scan_number == 0 || jpeg->arith_code)
			fail_cut_off();
		decoder->past_end = true;
		piece = (Bytes){end_marker, sizeof end_marker};
	}
	jpeg->src->next_input_byte = piece.data;
	jpeg->src->bytes_in_buffer = piece.size;
	return TRUE;
}

static void
skip_bytes(j_decompress_ptr jpeg, long count)
{
	Decoder *decoder = (Decoder *) jpeg;
	size_t buffered = MIN((size_t) MAX(count, 0), jpeg->src->bytes_in_buffer);
	size_t further = MAX(count, 0) - buffered;

	if (decoder->past_end || further > decoder->unread.size)
		fail_cut_off();
	decoder->unread = bytes_after(decoder->unread, further);
	jpeg->src->next_input_byte += buffered + further;
	jpeg->src->bytes_in_buffer -= buffered;
}

static void
do_nothing(j_decompress_ptr jpeg)
{
	(void) jpeg;
}

/* An EXIF block that is too long for one segment goes on in the next. */
static void
add_exif(Decoder *decoder, Bytes part)
{
	size_t size = decoder->exif.size;
	size_t rest_of_file = decoder->source.bytes_in_buffer + decoder->unread.size;

	if (size == 0)
	{
		decoder->exif = part;
		return;
	}
	if (!decoder->joined_exif)
		decoder->joined_exif =
			memcpy(host_alloc(size + part.size + rest_of_file), decoder->exif.data, size);
	memcpy(decoder->joined_exif + size, part.data, part.size);
	decoder->exif = (Bytes){decoder->joined_exif, size + part.size};
}

/* Reads an APP1 segment in place: the pieces are parts of one buffer. */
static boolean
on_app1(j_decompress_ptr jpeg)
{
	const uint8_t *length = jpeg->src->next_input_byte;
	Decoder *decoder = (Decoder *) jpeg;

	skip_bytes(jpeg, 2);

	Bytes segment = {length + 2, MAX(read_unsigned(length, 2, true), 2) - 2};

	skip_bytes(jpeg, segment.size);
	if (skip_prefix(&segment, EXIF_PREFIX, sizeof EXIF_PREFIX))
		add_exif(decoder, segment);
	else if (skip_prefix(&segment, XMP_PREFIX, sizeof XMP_PREFIX))
		decoder->xmp = segment;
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

/* A file of several scans is held whole, as coefficients, until its last scan is read. */
static size_t
coefficient_bytes(j_decompress_ptr jpeg)
{
	size_t blocks = 0;

	for (int i = 0; jpeg_has_multiple_scans(jpeg) && i < jpeg->num_components; i++)
		blocks += (size_t) jpeg->comp_info[i].width_in_blocks * jpeg->comp_info[i].height_in_blocks;
	return blocks * sizeof(JBLOCK);
}

/* A file that is cut off between two scans causes no warning. */
static bool
has_all_scans(j_decompress_ptr jpeg)
{
	for (int i = 0; i < jpeg->num_components; i++)
	{
		if (!jpeg->comp_info[i].quant_table)
			return false;
		for (int term = 0; jpeg->coef_bits && term < DCTSIZE2; term++)
			if (jpeg->coef_bits[i][term] != 0)
				return false;
	}
	return true;
}

Image
decode_jpeg(Bytes file)
{
	j_decompress_ptr jpeg = open_decoder(file);

	jpeg_read_header(jpeg, TRUE);
	check_image_size(jpeg->image_width, jpeg->image_height);
	host_check_memory(coefficient_bytes(jpeg));

	const Decoder *decoder = (Decoder *) jpeg;
	Orientation orientation = orientation_from_metadata(decoder->exif, decoder->xmp);

	/* The file's own luma would be quicker, but differs from Pillow's where colours clip. */
	if (jpeg->out_color_space != JCS_GRAYSCALE && jpeg->out_color_space != JCS_CMYK)
		jpeg->out_color_space = JCS_EXT_RGBX;

	int width = jpeg->image_width;
	int height = jpeg->image_height;
	uint8_t *pixels = host_alloc((size_t) width * height);
	/* Misaligned, because the library writes an aligned row past the cache, at half the speed. */
	uint32_t *colours = (uint32_t *) host_alloc((width + 1) * sizeof *colours) + 1;

	jpeg_start_decompress(jpeg);
	if (decoder->past_end && !has_all_scans(jpeg))
		fail_cut_off();
	for (int y = 0; y < height; y++)
	{
		uint8_t *grey = pixels + (size_t) y * width;
		JSAMPROW row = jpeg->out_color_space == JCS_GRAYSCALE ? grey : (JSAMPROW) colours;

		jpeg_read_scanlines(jpeg, &row, 1);
		if (jpeg->out_color_space != JCS_GRAYSCALE)
			grey_from_colour(grey, colours, width,
			                 jpeg->out_color_space == JCS_CMYK ? ORDER_INVERTED_CMYK : ORDER_RGBX);
	}
	return (Image){width, height, pixels, orientation};
}
