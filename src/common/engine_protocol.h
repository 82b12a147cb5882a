/*
 * What backends and the engine say to each other. Uses no server header.
 *
 * A request or reply is a code and a body (see channel.h). Each operation below gives its request
 * body and, after the arrow, the body of a reply with STATUS_SUCCESS. Any other status has a short
 * message as its body, which never holds a vector's values.
 *
 * A cache is the engine's compact copy of one column. Its `stamp` is a WAL position: the cache
 * holds every row version that was stored before that position and is not dead to all. Stamps only
 * grow, and a cache that is new, emptied or evicted has stamp 0. A request names the stamp that
 * its snapshot needs and is refused as stale by a cache that has not reached it.
 */
#ifndef FACEVEC_COMMON_ENGINE_PROTOCOL_H
#define FACEVEC_COMMON_ENGINE_PROTOCOL_H

#include <stddef.h>
#include <stdint.h>

#include "common/search_protocol.h"

#define MAX_PUT_BYTES (32 << 20) /* of values; about 4 MB is fastest */
#define MAX_BLOCKS_PER_REQUEST (1 << 20)
#define MAX_NOTES_BYTES (1 << 20)
#define WITNESS_PATH_BYTES 128

typedef enum Operation
{
	OP_LEASE = 1, /* LeaseRequest -> LeaseReply, notes */
	OP_BLOCKS,    /* BlocksRequest -> BlockState[count]; needs the lease */
	OP_PUT,       /* see PutRequest -> nothing; needs the lease */
	OP_COMMIT,    /* CommitRequest, notes -> nothing; gives the lease back */
	OP_SEARCH,    /* SearchRequest, probes -> SearchReply, ProbeAnswer[answered], Candidate[] */
	OP_PAIRS,     /* PairsRequest -> PairsReply, CandidatePair[count] */
	OP_CACHES,    /* nothing -> CacheInfo[] */
	OP_DEVICES,   /* nothing -> DeviceInfo[] */
	OP_EVICT,     /* EvictRequest -> uint64_t, the number of caches freed */
} Operation;

typedef enum Status
{
	STATUS_SUCCESS,
	STATUS_STALE,       /* refresh, then ask again; under a lease: it is lost, so start over */
	STATUS_NO_DEVICE,   /* PLACE_GPU, and there is no GPU */
	STATUS_NO_MEMORY,   /* does not fit the limits, even after evicting others; ends a lease */
	STATUS_TOO_LARGE,   /* the answer would be larger than one request may make it */
	STATUS_BAD_REQUEST, /* a bug in the caller */
	STATUS_FAILED,      /* a device failed; the engine exits and a retry starts a new one */
	STATUS_NO_SERVICE,  /* made by the client: the process cannot be started, or went away */
} Status;

/* For code that still counts a hash as a vector of no dimensions. */
#define HASH_DIMS 0
#define shape_of(dims) ((dims) == HASH_DIMS ? HASH_SHAPE : FLOAT_SHAPE(dims))
#define dims_of(shape) ((shape).element == ELEMENT_HASH ? HASH_DIMS : (shape).dims)
#define dims_bytes(dims) value_bytes(shape_of(dims))

/*
 * Waits until no other connection holds the cache's lease. If the cache has reached `stamp`
 * by then, no lease is given. A connection holds one lease at most, and closing gives it back.
 */
typedef struct LeaseRequest
{
	CacheKey key;
	uint64_t stamp;
	uint32_t table_blocks; /* for showing progress */
	uint32_t unused;
	/*
	 * Files, relative to the data directory; "" for none. The engine looks at them every second
	 * and frees the cache once one is missing or empty, which is how it hears of DROP.
	 */
	char witnesses[2][WITNESS_PATH_BYTES];
} LeaseRequest;

typedef struct LeaseReply
{
	uint64_t stamp; /* 0: no refresh has completed, though blocks may be loaded; no notes */
	uint32_t granted;
	uint32_t blocks; /* at the last commit */
} LeaseReply;

/* What the mirror recorded for a heap block. All zero for a block that is not loaded. */
typedef struct BlockState
{
	uint64_t lsn;
	uint64_t hash;
	uint64_t buffer; /* where the page was then; only a hint */
} BlockState;

typedef struct BlocksRequest
{
	uint32_t first;
	uint32_t count;
} BlocksRequest;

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
 */
typedef struct PutRequest
{
	uint32_t blocks;
	uint32_t rows;
} PutRequest;

/* Blocks from `blocks` on are dropped. The notes are the mirror's, and come with the next lease. */
typedef struct CommitRequest
{
	uint64_t stamp;
	uint32_t blocks;
	uint32_t unused;
} CommitRequest;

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
	uint32_t loading;     /* a lease is out */
	uint32_t sketch_axes; /* principal axes in the first plane; 0 if it has none */
} CacheInfo;

typedef struct DeviceInfo
{
	char name[64];
	uint64_t used_bytes;
	uint64_t limit_bytes;
	uint32_t is_gpu;
	uint32_t units; /* threads or multiprocessors */
} DeviceInfo;

/* 0 matches any table. */
typedef struct EvictRequest
{
	uint32_t database;
	uint32_t table;
} EvictRequest;

#endif
