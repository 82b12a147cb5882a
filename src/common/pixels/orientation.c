#include <ctype.h>
#include <string.h>

#include "common/pixels/formats.h"
#include "common/pixels/orientation.h"

#define TIFF_HEADER_BYTES 8
#define TIFF_ENTRY_BYTES 12
#define TIFF_TAG_ORIENTATION 0x0112
#define XMP_PROPERTY "tiff:Orientation"
#define NO_TAG (-1)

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
entry_value(const uint8_t *entry, bool big_endian)
{
	uint32_t type = read_unsigned(entry + 2, 2, big_endian);

	if (type == TIFF_SHORT || type == TIFF_SIGNED_SHORT)
		return read_unsigned(entry + 8, 2, big_endian);
	return type == TIFF_LONG || type == TIFF_SIGNED_LONG ? read_unsigned(entry + 8, 4, big_endian)
	                                                     : 0;
}

static int64_t
exif_tag(Bytes tiff)
{
	int64_t value = NO_TAG;

	/* Writers copy the prefix into formats that need none, and some add it a second time. */
	for (int i = 0; i < 2; i++)
		skip_prefix(&tiff, EXIF_PREFIX, sizeof EXIF_PREFIX);
	if (tiff.size < TIFF_HEADER_BYTES)
		return NO_TAG;

	bool big_endian = tiff.data[0] == 'M';
	size_t at = read_unsigned(tiff.data + 4, 4, big_endian);

	if (at + 2 > tiff.size)
		return NO_TAG;

	uint32_t entries = read_unsigned(tiff.data + at, 2, big_endian);

	for (at += 2; entries > 0 && at + TIFF_ENTRY_BYTES <= tiff.size; at += TIFF_ENTRY_BYTES)
	{
		if (read_unsigned(tiff.data + at, 2, big_endian) == TIFF_TAG_ORIENTATION)
			value = entry_value(tiff.data + at, big_endian);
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
	int64_t value = exif_tag(exif);

	return orientation_from_tag(value == NO_TAG ? xmp_tag(xmp) : value);
}
