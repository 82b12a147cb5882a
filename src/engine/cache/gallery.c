#include "engine/cache/gallery.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/codec/codec.h"
#include "engine/base/pool.h"

/* Sorted by key. */
static Gallery **galleries;
static size_t gallery_count, gallery_capacity;

GalleryList
all_galleries(void)
{
	return (GalleryList){galleries, gallery_count};
}

static int
compare_identity(const CacheKey *a, const CacheKey *b)
{
	return memcmp(a, b, offsetof(CacheKey, version));
}

static size_t
position_of(const CacheKey *key)
{
	size_t low = 0, high = gallery_count;
	while (low < high)
	{
		size_t middle = (low + high) / 2;
		if (compare_identity(&galleries[middle]->key, key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

Gallery *
gallery_find(const CacheKey *key)
{
	size_t at = position_of(key);
	return at < gallery_count && compare_identity(&galleries[at]->key, key) == 0 ? galleries[at]
	                                                                             : NULL;
}

Gallery *
gallery_create(const CacheKey *key)
{
	Gallery *gallery = allocate_zeroed(1, sizeof(Gallery));
	size_t at = position_of(key);

	gallery->key = *key;
	gallery->store.layout = layout_for(dims_of(key->shape), 0, false);
	galleries = reserve(galleries, &gallery_capacity, gallery_count + 1, sizeof(void *));
	memmove(galleries + at + 1, galleries + at, (gallery_count++ - at) * sizeof(void *));
	galleries[at] = gallery;
	return gallery;
}

Gallery *
gallery_fresh(const CacheKey *key, uint64_t stamp)
{
	Gallery *gallery = gallery_find(key);

	if (!gallery || memcmp(&gallery->key, key, sizeof *key) != 0 || gallery->stamp < MAX(stamp, 1))
		return NULL;
	gallery->last_used = seconds_now();
	return gallery;
}

void
gallery_empty(Gallery *gallery)
{
	RowMap *map = &gallery->map;

	cpu_device()->info.used_bytes -= rowmap_bytes(map->block_capacity, map->slot_capacity);
	rowmap_free(map);
	store_free(&gallery->store);
	free(gallery->notes);
	gallery->notes = NULL;
	gallery->notes_length = 0;
	gallery->committed_blocks = 0;
	gallery->stamp = 0;
}

void
gallery_free(Gallery *gallery)
{
	size_t at = position_of(&gallery->key);

	memmove(galleries + at, galleries + at + 1, (--gallery_count - at) * sizeof(void *));
	if (gallery->lease)
		*gallery->lease = NULL;
	gallery_empty(gallery);
	model_free(&gallery->model);
	free(gallery);
}

CacheInfo
gallery_info(const Gallery *gallery)
{
	const Store *store = &gallery->store;
	const RowMap *map = &gallery->map;
	CacheInfo info = {
		.key = gallery->key,
		.rows = map->row_count,
		.cpu_bytes = rowmap_bytes(map->block_capacity, map->slot_capacity),
		.searches = gallery->searches,
		.idle_seconds = seconds_now() - gallery->last_used,
		.blocks_loaded = map->blocks_loaded,
		.table_blocks = gallery->table_blocks,
		.loading = gallery->lease != NULL,
		.sketch_axes = store->layout.width[PLANE_SKETCH],
	};

	/* Free slots are taken to be spread evenly. */
	if (map->slots_used > 0)
		info.gpu_rows = (map->slots_used - store_slots_on(store, cpu_device(), map->slots_used)) *
		                map->row_count / map->slots_used;
	for (Part part = 0; part < PART_COUNT; part++)
	{
		size_t total = store_bytes(store, NULL, part);
		size_t on_cpu = store_bytes(store, cpu_device(), part);
		info.cpu_bytes += on_cpu;
		info.gpu_bytes += total - on_cpu;
		info.spare_bytes += part == PART_REQUIRED ? 0 : total;
	}
	return info;
}

/* A dropped table's file is emptied at once and removed at the next checkpoint. */
static bool
is_gone(const char *path)
{
	struct stat file;
	if (!*path)
		return false;
	return stat(path, &file) == 0 ? file.st_size == 0 : errno == ENOENT;
}

void
galleries_reap(void)
{
	for (size_t i = gallery_count; i-- > 0;)
		if (is_gone(galleries[i]->witnesses[0]) || is_gone(galleries[i]->witnesses[1]))
			gallery_free(galleries[i]);
}
