#include "postgres.h"

#include "miscadmin.h"

#include "image/album.h"
#include "image/photo.h"
#include "common/host_limits.h"
#include "settings.h"
#include "common/imaging_protocol.h"

/* A file is kept if it has at most this many bytes for each pixel of the model. */
#define FILE_BYTES_PER_PIXEL 4

typedef struct Chunk
{
	int images;
	int max_images;
	Size used;
	Size capacity;
	int32 *file_bytes; /* 0 for pixels */
	uint8 *data;
} Chunk;

static Size
image_bytes(const Album *album)
{
	return (Size) album->width * album->height;
}

Album
album_start(MemoryContext context, int width, int height, bool resizes)
{
	return (Album){context, width, height, resizes,
	               .free_bytes = cpu_memory_limit_bytes(cpu_memory_limit_mb)};
}

/* Chunks double in size, so that a small group takes little memory. */
static Chunk *
add_chunk(Album *album, Size first_bytes)
{
	MemoryContext caller = MemoryContextSwitchTo(album->context);
	Chunk *chunk = palloc0(sizeof *chunk);

	chunk->max_images = Min((Size) album->images + 1, max_images_per_request(image_bytes(album)));
	chunk->capacity = Min(chunk->max_images * first_bytes, MAX_IMAGES_BYTES);
	chunk->file_bytes = palloc(chunk->max_images * sizeof(int32));
	chunk->data = palloc(chunk->capacity);
	album->chunks = lappend(album->chunks, chunk);
	MemoryContextSwitchTo(caller);
	return chunk;
}

static void
append(Album *album, Bytes bytes, bool is_file)
{
	Chunk *chunk = album->chunks ? llast(album->chunks) : NULL;

	album->free_bytes -= bytes.size + sizeof(int32);
	if (album->free_bytes < 0 || album->images == PG_INT32_MAX)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("too many images to train on"),
		                errdetail("facevec.cpu_memory_limit holds %d images of %d x %d pixels.",
		                          album->images, album->width, album->height),
		                errhint("Train on a sample, or give a smaller width and height.")));
	if (!chunk || chunk->images == chunk->max_images || chunk->used + bytes.size > chunk->capacity)
		chunk = add_chunk(album, bytes.size);
	memcpy(chunk->data + chunk->used, bytes.data, bytes.size);
	chunk->used += bytes.size;
	chunk->file_bytes[chunk->images++] = is_file ? bytes.size : 0;
	album->images++;
	album->files += is_file;
}

void
album_add_image(Album *album, Image image)
{
	if (!album->resizes && !has_size(image, album->width, album->height))
		ereport(
			ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("images differ in size: %d x %d and %d x %d", album->width, album->height,
		           upright_width(image), upright_height(image)),
			errhint(
				"Give a size to resize them to: eigenfaces(photo, components, width, height)."));
	append(album,
	       (Bytes){image_resize(image, album->width, album->height).pixels, image_bytes(album)},
	       false);
}

void
album_add_file(Album *album, Bytes file)
{
	if (image_is_compressed(file) &&
	    file.size <= Min(FILE_BYTES_PER_PIXEL * image_bytes(album), MAX_IMAGES_BYTES))
		append(album, file, true);
	else
		album_add_image(album, image_decode(file));
}

Album
album_decoded(const Album *album)
{
	Album decoded = album_start(CurrentMemoryContext, album->width, album->height, album->resizes);
	ListCell *cell;

	foreach(cell, album->chunks)
	{
		const Chunk *chunk = lfirst(cell);
		const uint8 *next = chunk->data;

		for (int i = 0; i < chunk->images; i++)
		{
			MemoryContext caller = photo_begin();
			Bytes file = {next, chunk->file_bytes[i]};

			CHECK_FOR_INTERRUPTS();
			album_add_image(&decoded, file.size ? image_decode(file)
			                                    : (Image){album->width, album->height, next});
			next += file.size ? file.size : image_bytes(album);
			photo_end(caller);
		}
	}
	return decoded;
}

Reply
album_send(const Album *album)
{
	Reply reply = {STATUS_SUCCESS};

	for (int i = 0; i < list_length(album->chunks) && reply.status == STATUS_SUCCESS; i++)
	{
		const Chunk *chunk = list_nth(album->chunks, i);
		Size length = (1 + chunk->images) * sizeof(int32) + chunk->used;
		int32 *request = link_buffer(SERVICE_TRAINER, length);

		CHECK_FOR_INTERRUPTS();
		request[0] = chunk->images;
		memcpy(request + 1, chunk->file_bytes, chunk->images * sizeof(int32));
		memcpy(request + 1 + chunk->images, chunk->data, chunk->used);
		reply = link_call(SERVICE_TRAINER, OP_IMAGES, length);
	}
	return reply;
}
