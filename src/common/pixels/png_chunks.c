/*
 * libpng refuses files for faults in chunks that no pixel depends on, and inflates every text,
 * which may grow a thousandfold. So the chunks are picked out here, as leniently as Pillow does.
 */
#include <ctype.h>
#include <string.h>
#include <zlib.h>

#include "common/pixels/formats.h"
#include "common/pixels/orientation.h"
#include "common/pixels/png_chunks.h"

#define NAME_BYTES 4
#define HEAD_BYTES 8 /* length and name */
#define CRC_BYTES 4
#define MAX_VERIFIED_BYTES 65535    /* far above a header or a palette, and quick to sum */
#define MAX_INFLATED_TEXT (1 << 20) /* as in Pillow */

typedef struct PngChunk
{
	const uint8_t *name;
	Bytes data;
	bool cut_off;
} PngChunk;

typedef struct Text
{
	Bytes bytes;
	bool compressed;
} Text;

/* Of several chunks of one kind, the last counts. */
typedef struct Metadata
{
	Text exif;
	Text exif_in_hex;
	Text xmp;
} Metadata;

/* Returns false at the end of the file, and at bytes that are no chunk. */
static bool
next_chunk(Bytes *rest, PngChunk *chunk)
{
	host_poll();
	if (rest->size < HEAD_BYTES)
		return false;
	for (int i = HEAD_BYTES - NAME_BYTES; i < HEAD_BYTES; i++)
		if (rest->data[i] > 'z' || !(isalnum(rest->data[i]) || rest->data[i] == '_'))
			return false;

	size_t length = read_unsigned(rest->data, 4, true);
	Bytes data = bytes_after(*rest, HEAD_BYTES);

	*chunk =
		(PngChunk){data.data - NAME_BYTES, {data.data, MIN(length, data.size)}, length > data.size};
	*rest = bytes_after(data, MIN(length + CRC_BYTES, data.size));
	return true;
}

static bool
is_named(PngChunk chunk, const char *name)
{
	return memcmp(chunk.name, name, NAME_BYTES) == 0;
}

bool
next_idat(Bytes *rest, Bytes *data)
{
	Bytes after = *rest;
	PngChunk chunk;

	if (!next_chunk(&after, &chunk) || !is_named(chunk, "IDAT"))
		return false;
	*rest = after;
	*data = chunk.data;
	return true;
}

static Bytes
after_next(Bytes bytes, char separator)
{
	const uint8_t *found = memchr(bytes.data, separator, bytes.size);

	return bytes_after(bytes, found ? (size_t) (found + 1 - bytes.data) : bytes.size);
}

/* Notes the chunk if it holds metadata. */
static void
note_metadata(Metadata *metadata, PngChunk chunk)
{
	static const char exif[] = "exif";
	static const char exif_in_hex[] = "Raw profile type exif";
	static const char xmp[] = "XML:com.adobe.xmp";
	Bytes rest = chunk.data;
	Text *text = skip_prefix(&rest, exif, sizeof exif)                 ? &metadata->exif
	             : skip_prefix(&rest, exif_in_hex, sizeof exif_in_hex) ? &metadata->exif_in_hex
	             : skip_prefix(&rest, xmp, sizeof xmp)                 ? &metadata->xmp
	                                                                   : NULL;

	if (is_named(chunk, "eXIf"))
		metadata->exif = (Text){chunk.data, false};
	else if (!text || rest.size < 2)
		return;
	else if (is_named(chunk, "tEXt"))
		*text = (Text){rest, false};
	else if (is_named(chunk, "zTXt")) /* after the compression method */
		*text = (Text){bytes_after(rest, 1), true};
	else if (is_named(chunk, "iTXt")) /* after a flag, the method, a language and a translation */
		*text = (Text){after_next(after_next(bytes_after(rest, 2), '\0'), '\0'), rest.data[0]};
}

/* A damaged text counts as empty. */
static Bytes
inflated(Text text)
{
	if (!text.compressed)
		return text.bytes;

	uLongf size = MAX_INFLATED_TEXT;
	uint8_t *data = host_alloc(size);
	/* It cannot be interrupted, and empty blocks would keep it busy without filling its output. */
	int status =
		uncompress(data, &size, text.bytes.data, MIN(text.bytes.size, 2 * MAX_INFLATED_TEXT));

	return (Bytes){data, status == Z_OK || status == Z_BUF_ERROR ? size : 0};
}

/* ImageMagick's form: an empty line, the profile's name, its length, and then lines of digits. */
static Bytes
from_raw_profile(Bytes text)
{
	size_t digits = 0;

	for (int line = 0; line < 3 && text.size > 0; line++)
		text = after_next(text, '\n');
	text.size = MIN(text.size, MAX_INFLATED_TEXT);

	uint8_t *data = host_alloc(text.size / 2 + 1);

	for (size_t i = 0; i < text.size; i++)
		if (isxdigit(text.data[i]))
		{
			int value =
				isdigit(text.data[i]) ? text.data[i] - '0' : (text.data[i] | ' ') - 'a' + 10;

			data[digits / 2] = digits % 2 ? data[digits / 2] | value : value << 4;
			digits++;
		}
	return (Bytes){data, digits / 2};
}

static _Noreturn void
fail_cut_off(void)
{
	host_fail(IMAGE_CUT_OFF, "The PNG file ends before its last chunk");
}

/* The pixels have zlib's checksum; only this one guards the header and the palette. */
static Bytes
verified(PngChunk chunk, Bytes rest)
{
	if (rest.size == 0)
		fail_cut_off();
	if (chunk.data.size > MAX_VERIFIED_BYTES ||
	    crc32(0, chunk.name, NAME_BYTES + chunk.data.size) !=
	        read_unsigned(chunk.data.data + chunk.data.size, CRC_BYTES, true))
		host_fail(IMAGE_CORRUPT, "The PNG file's %.4s chunk is damaged", chunk.name);
	return chunk.data;
}

PngChunks
find_png_chunks(Bytes file)
{
	PngChunks found = {0};
	Metadata metadata = {0};
	PngChunk chunk;

	if (file.size < strlen(PNG_SIGNATURE))
		fail_cut_off();
	if (!skip_prefix(&file, PNG_SIGNATURE, strlen(PNG_SIGNATURE)))
		host_fail(IMAGE_CORRUPT, "The PNG file's signature is damaged, as by a transfer as text");

	for (Bytes before = file; next_chunk(&file, &chunk) && !is_named(chunk, "IEND"); before = file)
	{
		bool past_pixels = found.from_first_idat.data;

		if (is_named(chunk, "IDAT") && !past_pixels)
		{
			found.from_first_idat = file = before;
			for (Bytes data; next_idat(&file, &data);)
				found.idat_bytes += data.size;
			found.ends_in_pixels = file.size < HEAD_BYTES;
		}
		else if (chunk.cut_off) /* it may have held the orientation */
			fail_cut_off();
		else if (is_named(chunk, "IHDR") && !past_pixels && chunk.data.size >= PNG_IHDR_BYTES)
			found.header = verified(chunk, file).data;
		else if (is_named(chunk, "PLTE") && !past_pixels)
			found.palette = verified(chunk, file);
		else
			note_metadata(&metadata, chunk);
	}
	if (!found.from_first_idat.data && file.size < HEAD_BYTES)
		fail_cut_off();
	if (!found.header || !found.from_first_idat.data)
		host_fail(IMAGE_CORRUPT, "The PNG file has no %s", found.header ? "pixels" : "header");

	found.orientation = orientation_from_metadata(
		metadata.exif.bytes.data ? inflated(metadata.exif)
								 : from_raw_profile(inflated(metadata.exif_in_hex)),
		inflated(metadata.xmp));
	return found;
}
