/*
 * What backends and the engine say to each other. Uses no server header.
 *
 * A request or reply is a code and a body (see channel.h). Each operation below gives its request
 * body and, after the arrow, the body of a reply with STATUS_SUCCESS. Any other status has a short
 * message as its body, which never holds a vector's values.
 *
 * A cache is the engine's compact copy of one column. Its `stamp` is a WAL position: the cache
 * holds every row version that was stored before that position and is not dead to all. A cache that
 * is new, emptied or evicted has stamp 0. A request names the stamp that its snapshot needs and is
 * refused as stale by a cache that has not reached it. A reload can set a stamp back.
 */
#ifndef FACEVEC_COMMON_ENGINE_PROTOCOL_H
#define FACEVEC_COMMON_ENGINE_PROTOCOL_H

#include <stddef.h>
#include <stdint.h>

#include "common/search_protocol.h"

#define MAX_PUT_BYTES (32 << 20)         /* of values; about 4 MB is fastest */
#define MAX_BLOCKS_PER_REQUEST (1 << 20) /* their states make a reply of 32 MB */
#define WITNESS_PATH_BYTES 128           /* a file in a tablespace has a path of about 70 */

typedef enum Operation
{
	OP_PATCH =
		1,     /* PatchRequest, a put -> CacheState, or the reply to the request that it carries */
	OP_SWEEP,  /* SweepRequest, a put -> SweepReply, BlockState[count] */
	OP_SEARCH, /* see search_protocol.h */
	OP_PAIRS,  /* PairsRequest -> PairsReply, CandidatePair[count] */
	OP_ODD_BLOCKS, /* OddBlocksRequest -> uint32_t[], ascending */
	OP_CACHES,     /* nothing, or a CacheFilter -> CacheInfo[] */
	OP_DEVICES,    /* nothing -> DeviceInfo[] */
	OP_EVICT,      /* CacheFilter -> uint64_t, the number of caches freed */
} Operation;

typedef enum Status
{
	STATUS_SUCCESS,
	STATUS_STALE,       /* refresh, then ask again */
	STATUS_NO_DEVICE,   /* PLACE_GPU, and there is no GPU */
	STATUS_NO_MEMORY,   /* does not fit beside the caches that must stay */
	STATUS_TOO_LARGE,   /* the answer would be larger than one request may make it */
	STATUS_BAD_REQUEST, /* a bug in the caller */
	STATUS_FAILED,      /* a device failed; the engine exits and a retry starts a new one */
	STATUS_NO_SERVICE,  /* made by the client: the process cannot be started, or went away */
} Status;

/* Kinds of value that a search cannot rank, and that its caller may have to fetch itself. */
typedef enum Oddity
{
	ODD_NULL = 1,
	ODD_ZERO = 2,
	ODD_EXTREME = 4, /* so long or so short that sums in single precision go wrong */
} Oddity;

#define ODDITY_COUNT 3

/* What the mirror recorded for a heap block. All zero for a block that is not loaded. */
typedef struct BlockState
{
	uint64_t lsn;
	uint64_t hash;
	uint64_t buffer;   /* where the page was then; only a hint */
	uint32_t oddities; /* the Oddities of its row versions */
	float longest;     /* at least the norm of each of its other values */
} BlockState;

#define KEEP_ROWS UINT32_MAX

typedef struct BlockUpdate
{
	uint32_t block;
	uint32_t rows; /* these replace the block's rows; KEEP_ROWS changes only its state */
	BlockState state;
} BlockUpdate;

/* With this flag in its offset a row's value is ignored, and every search returns the row. */
#define ROW_UNBOUNDED 0x8000

/*
 * Followed by values[rows], BlockUpdate[blocks] from the next multiple of 8 bytes, and
 * uint16_t root_offsets[rows]. Rows are in the order of their blocks. A value that is not finite
 * counts as ROW_UNBOUNDED. The first request of a load should be full: the codec is fitted to it.
 * Each block comes at most once. If the cache has tags, there follow int64_t tags[rows][tag count]
 * from the next multiple of 8 bytes, and uint8_t nulls[rows], whose bit t says that tag t is null.
 */
typedef struct PutRequest
{
	uint32_t blocks;
	uint32_t rows;
} PutRequest;

/* All zero for a cache that is missing, or of another version. */
typedef struct CacheState
{
	uint64_t stamp;
	uint64_t sweep;       /* the running sweep's number, which is never used again; 0 if none */
	TagId tags[MAX_TAGS]; /* what a put must carry, in this order; 0 after the last */
} CacheState;

/*
 * Holds every block that changed after `from` and up to `to`, each read after `to`. It is applied,
 * and the stamp becomes `to`, if no sweep runs, the tags are the cache's, the stamp is not 0 and
 * from <= stamp < to. Otherwise nothing happens, which is no error: so `to` = 0 asks for the state.
 * A block whose hash is the stored one keeps its rows. One that the table has lost comes with none.
 */
typedef struct PatchRequest
{
	CacheKey key;
	uint64_t from;
	uint64_t to;
	TagId tags[MAX_TAGS];
	uint32_t next_operation; /* a request that names a stamp, to run next in any case; or 0 */
	uint32_t next_offset;    /* its body runs from this multiple of 8 to the message's end */
	uint32_t role;           /* who uses the cache; 0 for upkeep */
	uint32_t unused;
} PatchRequest;

typedef enum SweepFlag
{
	SWEEP_START = 1,
	SWEEP_REBUILD = 2, /* with SWEEP_START: do the rebuild that the cache wants, if it still does */
	SWEEP_UPKEEP = 4,  /* never makes a cache, and is no use of one */
	SWEEP_INSISTS = 8, /* doing without is an error, so the role's caches in use may go too */
	SWEEP_SUPERUSER = 16, /* the role may displace any cache */
} SweepFlag;

/*
 * A sweep visits every block once, and a load is the sweep of an empty cache. Any number of
 * backends share one, and none holds anything, so none is ever waited for. In this order:
 *
 * 1. If `sweep` is running, the put is applied to those of its blocks that are not done yet, and
 *    all blocks from `first` up to first + count are done. With the last, the cache gets the
 *    sweep's stamp. The put of a sweep that has ended is ignored.
 * 2. If `sweep` is 0, SWEEP_START makes the cache if need be. Unless a sweep runs or the cache has
 *    `stamp` and `tags`, it starts one over the table's blocks or the cache's, whichever are more.
 * 3. If `sweep` is running, or is 0 and any runs, the reply names up to `want` blocks that are not
 *    done. Once all have been handed out, those that are still not done are handed out again.
 *
 * A cache that has a stamp serves searches meanwhile. To add a tag or to rebuild it, the sweep
 * fills a successor, which then takes its place. While that runs, its replies give the successor's
 * state.
 */
typedef struct SweepRequest
{
	CacheKey key;
	uint64_t sweep;
	uint32_t first;
	uint32_t count;
	uint32_t want;
	uint32_t flags;        /* SweepFlags */
	uint32_t table_blocks; /* read after `stamp` */
	uint32_t family;       /* the table's root ancestor, or 0; a family shares its codebook */
	uint32_t role;         /* who asks, and ... */
	uint32_t table_owner;  /* ... who owns the table: these decide which caches may be displaced */
	uint64_t stamp;
	TagId tags[MAX_TAGS]; /* those needed; 0 for none */
	/*
	 * Files, relative to the data directory; "" for none. The engine looks at them every second
	 * and frees the cache once one is missing or empty, which is how it hears of DROP.
	 */
	char witnesses[2][WITNESS_PATH_BYTES];
} SweepRequest;

typedef struct SweepReply
{
	CacheState state;
	uint32_t first;
	uint32_t count; /* 0 if nothing is left to do in that sweep */
} SweepReply;

#define ODD_BLOCKS_PER_REPLY 1024

/* The blocks from first_block on that have any of the oddities. After a full reply, ask again. */
typedef struct OddBlocksRequest
{
	CacheKey key;
	uint64_t stamp;
	uint32_t oddities;
	uint32_t first_block;
} OddBlocksRequest;

typedef struct CacheInfo
{
	CacheKey key;
	uint64_t rows;
	uint64_t gpu_rows;
	uint64_t gpu_bytes;   /* spare bytes included */
	uint64_t cpu_bytes;   /* codes on the CPU, and the row and block maps */
	uint64_t spare_bytes; /* finer codes, which are given up when memory is short */
	uint64_t searches;
	double idle_seconds;
	uint32_t blocks_loaded;
	uint32_t table_blocks;
	uint32_t loading;    /* a sweep runs */
	uint32_t layer_axes; /* 0 while searches read no layers */
	CacheState state;
	uint32_t loader_pid; /* of the backend that last worked on a running sweep; else 0 */
	uint32_t wants_rebuild;
	uint32_t awaits_layers;
	uint32_t unused;
} CacheInfo;

typedef struct DeviceInfo
{
	char name[64];
	uint64_t used_bytes;
	uint64_t limit_bytes;
	uint32_t is_gpu;
	uint32_t units;         /* threads or multiprocessors */
	uint64_t working_bytes; /* on the CPU: what requests hold of the limit, beside used_bytes */
} DeviceInfo;

/* An eviction with `below_stamp` spares a cache whose sweep was fed within the last second. */
typedef struct CacheFilter
{
	uint32_t database;
	uint32_t table;  /* 0 for any */
	uint32_t column; /* 0 for any */
	uint32_t unused;
	uint64_t below_stamp; /* only caches that have not reached it; 0 for all */
} CacheFilter;

#endif
