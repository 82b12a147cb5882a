#include <ctype.h>
#include <string.h>

#include "common/pixels/formats.h"
#include "common/pixels/orientation.h"

#define TIFF_HEADER_BYTES 8
#define BIG_TIFF_MAGIC 43
#define TIFF_TAG_ORIENTATION 0x0112
#define XMP_PROPERTY "tiff:Orientation"

enum
{
	TIFF_SHORT = 3,
	TIFF_LONG = 4,
	TIFF_SIGNED_SHORT = 8,
	TIFF_SIGNED_LONG = 9,
};

Orientation
orientation_from_tag(uint32_t value)
{
	static const Orientation by_value[] = {
		[2] = {.flip_x = true},
		[3] = {.flip_x = true, .flip_y = true},
		[4] = {.flip_y = true},
		[5] = {.transpose = true},
		[6] = {.flip_y = true, .transpose = true},
		[7] = {.flip_x = true, .flip_y = true, .transpose = true},
		[8] = {.flip_x = true, .transpose = true},
	};

	return by_value[value < sizeof by_value / sizeof *by_value ? value : 0];
}

static uint32_t
entry_value(const uint8_t *entry, size_t value_at, bool big_endian)
{
	uint32_t type = read_unsigned(entry + 2, 2, big_endian);

	if (type == TIFF_SHORT || type == TIFF_SIGNED_SHORT)
		return read_unsigned(entry + value_at, 2, big_endian);
	return type == TIFF_LONG || type == TIFF_SIGNED_LONG
	           ? read_unsigned(entry + value_at, 4, big_endian)
	           : 0;
}

/* BigTIFF has 8 bytes for each offset and count. In a file under 4 GB, their upper half is zero. */
int64_t
tiff_tag(Bytes tiff, uint32_t tag)
{
	int64_t value = NO_TAG;

	if (tiff.size < TIFF_HEADER_BYTES)
		return NO_TAG;

	bool big_endian = tiff.data[0] == 'M';
	bool is_big = read_unsigned(tiff.data + 2, 2, big_endian) == BIG_TIFF_MAGIC;
	size_t word = is_big ? 8 : 4, count_bytes = is_big ? 8 : 2, entry_bytes = 4 + 2 * word;

	if (tiff.size < 2 * word)
		return NO_TAG;

	size_t at = read_unsigned(tiff.data + (big_endian ? 2 * word - 4 : word), 4, big_endian);

	if (at + count_bytes > tiff.size)
		return NO_TAG;

	uint32_t entries =
		read_unsigned(tiff.data + at + (big_endian ? count_bytes - 2 : 0), 2, big_endian);

	for (at += count_bytes; entries > 0 && at + entry_bytes <= tiff.size; at += entry_bytes)
	{
		if (read_unsigned(tiff.data + at, 2, big_endian) == tag)
			value = entry_value(tiff.data + at, 4 + word, big_endian);
		entries--;
	}
	return value;
}

/* The property is either an attribute or an element. */
static uint32_t
xmp_tag(Bytes xmp)
{
	while (xmp.size > 0)
	{
		const uint8_t *found = memmem(xmp.data, xmp.size, XMP_PROPERTY, strlen(XMP_PROPERTY));

		if (!found)
			break;
		host_poll();
		xmp = bytes_after(xmp, found - xmp.data + strlen(XMP_PROPERTY));
		if ((skip_prefix(&xmp, "=\"", 2) || skip_prefix(&xmp, ">", 1)) && xmp.size > 0 &&
		    isdigit(xmp.data[0]))
			return xmp.data[0] - '0';
	}
	return 0;
}

Orientation
orientation_from_metadata(Bytes exif, Bytes xmp)
{
	/* Writers copy the prefix into formats that need none, and some add it a second time. */
	for (int i = 0; i < 2; i++)
		skip_prefix(&exif, EXIF_PREFIX, sizeof EXIF_PREFIX);

	int64_t value = tiff_tag(exif, TIFF_TAG_ORIENTATION);

	return orientation_from_tag(value == NO_TAG ? xmp_tag(xmp) : value);
}
