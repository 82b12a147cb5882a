/* The caches, and how they are found, freed and evicted. */
#ifndef FACEVEC_ENGINE_CACHE_GALLERY_H
#define FACEVEC_ENGINE_CACHE_GALLERY_H

#include "engine/codec/model.h"
#include "engine/cache/rowmap.h"
#include "engine/cache/store.h"

typedef struct Gallery
{
	CacheKey key;
	uint64_t stamp;
	Store store;
	RowMap map;

	Model model;          /* has no centre until the first rows arrive */
	size_t rows_reviewed; /* the gallery's size when the model was last compared with it */
	int64_t changes;      /* rows added or removed since */

	/* The mirror's business. */
	struct Gallery **lease; /* the holder's pointer to this gallery, cleared if it is freed */
	uint32_t table_blocks;
	uint32_t committed_blocks;
	void *notes;
	size_t notes_length;
	char witnesses[2][WITNESS_PATH_BYTES];

	double refused_until; /* it proved too large; do not load it again for every search */
	double last_used;
	uint64_t searches;
} Gallery;

typedef struct GalleryList
{
	Gallery **items;
	size_t count;
} GalleryList;

/* Freeing a gallery moves those after it. */
extern GalleryList all_galleries(void);

/* Finds by everything in the key but the version. */
extern Gallery *gallery_find(const CacheKey *key);
extern Gallery *gallery_create(const CacheKey *key);

/* NULL unless a gallery of this very version has reached the stamp. Counts as a use. */
extern Gallery *gallery_fresh(const CacheKey *key, uint64_t stamp);

/* Frees the rows, so that the mirror loads them again. The model stays. */
extern void gallery_empty(Gallery *gallery);
extern void gallery_free(Gallery *gallery);

extern CacheInfo gallery_info(const Gallery *gallery);

/* Frees the galleries whose tables are gone. */
extern void galleries_reap(void);

#endif
