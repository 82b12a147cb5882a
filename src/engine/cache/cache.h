/* The caches, and how they are found and freed. */
#ifndef FACEVEC_ENGINE_CACHE_CACHE_H
#define FACEVEC_ENGINE_CACHE_CACHE_H

#include "engine/base/background.h"
#include "engine/cache/progress.h"
#include "engine/cache/rowmap.h"
#include "engine/cache/store.h"
#include "engine/codec/codebook.h"
#include "engine/codec/layer_axes.h"

typedef struct Sweep
{
	uint64_t number; /* 0 if none runs */
	uint64_t stamp;
	Progress progress;
	double last_fed;
	uint32_t last_pid;
} Sweep;

/* Whose memory a cache may take as it grows. eviction.c has the rules. */
typedef struct Rights
{
	uint32_t role;
	bool superuser;
	double idle_since; /* caches that were used later stay */
} Rights;

/* How well the codebook suits the rows. fit.c keeps this. */
typedef struct Review
{
	Errand *running; /* cancelled if the cache is freed */
	size_t rows;     /* the cache's size when the codebook was last compared with it */
	size_t changes;  /* rows added or removed since */
	Codebook better; /* has a centre only if a rebuild with it would pay */
} Review;

/* layer_fit.c keeps the first part of this, and layering.c the second. */
typedef struct Layering
{
	LayerAxes axes;
	Errand *fitting;    /* cancelled if the cache is freed */
	size_t fitted_rows; /* the cache's size at the last fit; 0 before the first */
	size_t changes;     /* rows added or removed since */

	double next_try;  /* after the system had no memory for them */
	bool is_complete; /* if the store has layers: every row has its own or blank ones */
	bool is_sweeping;
	uint32_t next_slot;
	size_t blank_rows; /* stored since the last sweep began */
} Layering;

typedef struct Cache
{
	CacheKey key;
	uint64_t stamp;
	TagId tags[MAX_TAGS]; /* in the order of their planes; 0 after the last */
	Store store;
	RowMap map;
	float longest;     /* the highest that any block's state has had */
	Codebook codebook; /* has no centre until the first rows arrive */
	Review review;
	Layering layering;
	size_t host_bytes; /* charged to the CPU for all but the store */

	Sweep sweep;
	const void *updater; /* the request whose put is partly applied; others wait for it */
	uint32_t table_blocks;
	size_t loaded_rows;   /* when its load ended */
	size_t expected_rows; /* once the running put or load is complete */

	/* A successor is being filled to take this cache's place. Searches do not find it. */
	struct Cache *successor;
	struct Cache *predecessor;
	double next_rebuild; /* none is asked for before then */
	double next_reminder;
	uint32_t rebuilds;

	uint32_t family;
	uint32_t table_owner;
	uint32_t sole_user; /* 0 once a second role has used it */
	Rights rights;
	char witnesses[2][WITNESS_PATH_BYTES];
	double last_used;
	uint64_t searches;
} Cache;

typedef struct CacheList
{
	Cache **items;
	size_t count;
} CacheList;

/* Without successors. Freeing a cache moves those after it. */
extern CacheList all_caches(void);

extern bool is_valid_key(const CacheKey *key);

/* Leaves the filter's stamp aside. */
extern bool filter_matches(const CacheFilter *filter, const CacheKey *key);

/* Finds by everything in the key but the version. */
extern Cache *cache_find(const CacheKey *key);

/* NULL unless the version is the key's too. */
extern Cache *cache_of_version(const CacheKey *key);

/* NULL unless a cache of this very version has reached the stamp. Counts as a use. */
extern Cache *cache_fresh(const CacheKey *key, uint64_t stamp);

extern Cache *cache_create(const CacheKey *key, const TagId tags[MAX_TAGS]);

/* An empty copy, with the best codebook that is known. */
extern Cache *cache_add_successor(Cache *cache, const TagId tags[MAX_TAGS]);

/* Puts the successor in its predecessor's place, and frees that. */
extern void cache_succeed(Cache *successor);

/* Frees a successor, or a cache with its successor. */
extern void cache_free(Cache *cache);

/* Charges the CPU for the present size of the cache's maps and codebooks. */
extern void cache_recount(Cache *cache);

/* What the cache holds on the device, spare planes included. */
extern size_t cache_bytes_on(const Cache *cache, const Device *device);

/* The records of `count` evenly spread slots, in new memory; NULL if a device fails. */
extern uint8_t *cache_sample(Cache *cache, size_t count);

/* How many a search may read. */
extern uint32_t cache_layers(const Cache *cache);

/* The Oddities that any of its blocks has. */
extern uint32_t cache_oddities(const Cache *cache);

/* Whether backends are at work on it just now. */
extern bool is_being_swept(const Cache *cache);

extern bool cache_is_temporary(const Cache *cache);
extern uint32_t count_tags(const TagId tags[MAX_TAGS]);

/* All zero for NULL. */
extern CacheState cache_state(const Cache *cache);
extern CacheInfo cache_info(const Cache *cache);

/* Frees the caches whose tables are gone. */
extern void caches_reap(void);

#endif
