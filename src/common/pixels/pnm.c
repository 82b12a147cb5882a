/* PGM and PPM, binary or plain text, with any maximum value. */
#include <math.h>

#include "common/pixels/formats.h"

#define MAX_SAMPLE 65535
#define POLL_BYTES (1 << 20)

typedef struct Reader
{
	Bytes file;
	size_t at;
	const char *name;
	bool plain;
	uint32_t maximum;
} Reader;

static void
need_bytes(const Reader *reader, size_t count)
{
	if (count > reader->file.size - reader->at)
		host_fail(IMAGE_CUT_OFF, "The %s file ends before its image does", reader->name);
}

static uint8_t
next_byte(Reader *reader)
{
	if (reader->at % POLL_BYTES == 0)
		host_poll();
	need_bytes(reader, 1);
	return reader->file.data[reader->at++];
}

/* A comment counts as the line break that ends it. */
static uint8_t
next_character(Reader *reader)
{
	uint8_t character = next_byte(reader);

	if (character == '#')
		while (character != '\n' && character != '\r')
			character = next_byte(reader);
	return character;
}

static bool
is_blank(uint8_t character)
{
	return character == ' ' || (character >= '\t' && character <= '\r');
}

/* Takes exactly one blank after the number: binary pixels may look like more. */
static uint32_t
next_number(Reader *reader)
{
	uint8_t character;
	uint64_t number = 0;

	do
		character = next_character(reader);
	while (is_blank(character));

	while (!is_blank(character))
	{
		number = number * 10 + character - '0';
		if (character < '0' || character > '9' || number > UINT32_MAX)
			host_fail(IMAGE_CORRUPT, "The %s file has a malformed number at byte %zu", reader->name,
			          reader->at - 1);
		character = reader->at < reader->file.size ? next_character(reader) : ' ';
	}
	return number;
}

static uint8_t
next_sample(Reader *reader)
{
	uint32_t sample = reader->plain ? next_number(reader) : next_byte(reader);

	if (!reader->plain && reader->maximum > UINT8_MAX)
		sample = sample << 8 | next_byte(reader);
	if (sample > reader->maximum)
		host_fail(IMAGE_CORRUPT, "The %s file has a sample above its maximum of %u", reader->name,
		          reader->maximum);
	return lrint((double) sample / reader->maximum * UINT8_MAX);
}

Image
decode_pnm(Bytes file)
{
	char kind = file.data[1];
	int channels = kind == '3' || kind == '6' ? 3 : 1;
	Reader reader = {file, 2, channels == 3 ? "PPM" : "PGM", kind < '5', 0};
	int64_t width = next_number(&reader);
	int64_t height = next_number(&reader);

	check_image_size(width, height);
	reader.maximum = next_number(&reader);
	if (reader.maximum < 1 || reader.maximum > MAX_SAMPLE)
		host_fail(IMAGE_CORRUPT, "The %s file declares a maximum value of %u", reader.name,
		          reader.maximum);
	need_bytes(&reader, width * height * channels);

	bool bytes_are_samples = !reader.plain && reader.maximum == UINT8_MAX;
	const uint8_t *raster = file.data + reader.at;

	if (bytes_are_samples && channels == 1)
		return (Image){.width = width, .height = height, .pixels = raster};

	uint8_t *pixels = host_alloc(width * height);
	uint8_t *colours = host_alloc(width * channels);

	for (int y = 0; y < height; y++)
	{
		uint8_t *grey = pixels + y * width;
		uint8_t *samples = channels == 3 ? colours : grey;

		host_poll();
		for (int i = 0; !bytes_are_samples && i < width * channels; i++)
			samples[i] = next_sample(&reader);
		if (channels == 3)
			grey_from_colour(grey, bytes_are_samples ? raster + y * width * channels : samples,
			                 width, ORDER_RGB);
	}
	return (Image){.width = width, .height = height, .pixels = pixels};
}
