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

#define MAX_PUT_BYTES (32 << 20) /* of values; about 4 MB is fastest */
#define MAX_BLOCKS_PER_REQUEST (1 << 20)
#define MAX_NOTES_BYTES (1 << 20)
#define WITNESS_PATH_BYTES 128

typedef enum Operation
{
	OP_LEASE = 1, /* LeaseRequest -> LeaseReply, notes */
	OP_BLOCKS,    /* BlocksRequest -> BlockState[count]; needs a lease */
	OP_PUT,       /* see PutRequest -> nothing; needs a lease */
	OP_COMMIT,    /* CommitRequest, notes -> nothing; ends a lease of GRANT_REFRESH */
	OP_SEARCH,    /* SearchRequest, probes -> SearchReply, ProbeAnswer[answered], Candidate[] */
	OP_PAIRS,     /* PairsRequest -> PairsReply, CandidatePair[count] */
	OP_CACHES,    /* nothing, or a CacheFilter -> CacheInfo[] */
	OP_DEVICES,   /* nothing -> DeviceInfo[] */
	OP_EVICT,     /* CacheFilter -> uint64_t, the number of caches freed */
	OP_CLAIM,     /* ClaimRequest -> BlocksRequest; needs a lease of GRANT_LOAD */
	OP_COUNTERS,  /* CountersRequest -> ColumnCounters[] */
} Operation;

typedef enum Status
{
	STATUS_SUCCESS,
	STATUS_STALE,       /* refresh, then ask again; under a lease: it is lost, so start over */
	STATUS_NO_DEVICE,   /* PLACE_GPU, and there is no GPU */
	STATUS_NO_MEMORY,   /* does not fit beside the caches that must stay; ends a lease */
	STATUS_TOO_LARGE,   /* the answer would be larger than one request may make it */
	STATUS_BAD_REQUEST, /* a bug in the caller */
	STATUS_BUSY,        /* another backend is at work on the cache, and the wait has run out */
	STATUS_FAILED,      /* a device failed; the engine exits and a retry starts a new one */
	STATUS_NO_SERVICE,  /* made by the client: the process cannot be started, or went away */
} Status;

/* For code that still counts a hash as a vector of no dimensions. */
#define HASH_DIMS 0
#define shape_of(dims) ((dims) == HASH_DIMS ? HASH_SHAPE : FLOAT_SHAPE(dims))
#define dims_of(shape) ((shape).element == ELEMENT_HASH ? HASH_DIMS : (shape).dims)
#define dims_bytes(dims) value_bytes(shape_of(dims))

typedef enum LeaseFlag
{
	LEASE_SHARES_LOAD = 1, /* the backend can take GRANT_LOAD, so none waits for another */
	LEASE_RELOADS = 2,     /* with that: do the reload that CacheInfo asks for, however fresh */
	LEASE_UPKEEP = 4,      /* not a use of the cache, and STATUS_STALE if there is no cache */
	LEASE_TEMPORARY = 8,   /* the cache lasts one call */
	LEASE_INSISTS = 16,    /* doing without is an error, so the role's caches in use may go too */
	LEASE_SUPERUSER = 32,  /* the role may displace any cache */
} LeaseFlag;

/*
 * Asks for the right to bring a cache up to `stamp`. A refresh is one connection's at a time, and
 * others wait for it; one that stays silent while they wait loses its lease. A connection holds one
 * lease at most, and closing gives it back.
 */
typedef struct LeaseRequest
{
	CacheKey key;
	uint64_t stamp;
	uint32_t table_blocks; /* read after load_stamp */
	uint32_t flags;        /* LeaseFlags */
	/*
	 * Files, relative to the data directory; "" for none. The engine looks at them every second
	 * and frees the cache once one is missing or empty, which is how it hears of DROP.
	 */
	char witnesses[2][WITNESS_PATH_BYTES];
	uint64_t load_stamp;  /* with LEASE_SHARES_LOAD: the present stamp, which a new load gets */
	uint32_t wait_ms;     /* then STATUS_BUSY; 0 for no limit */
	uint32_t role;        /* who asks, and ... */
	uint32_t table_owner; /* ... who owns the table: these decide which caches may be displaced */
	uint32_t family;      /* the table's root ancestor, or 0; a family shares its codebook */
	TagId tags[MAX_TAGS]; /* those needed, 0 for none; a cache that lacks one is loaded again */
} LeaseRequest;

typedef enum Grant
{
	GRANT_NONE,    /* the cache is fresh enough, and has the tags */
	GRANT_REFRESH, /* put what has changed, then commit */
	GRANT_LOAD,    /* claim blocks and put them, until a claim is empty; then ask again */
} Grant;

typedef struct LeaseReply
{
	uint64_t stamp;       /* 0: no refresh has completed, though blocks may be loaded */
	uint32_t granted;     /* a Grant; notes come only with GRANT_REFRESH, and a load leaves none */
	uint32_t blocks;      /* at the last commit or load */
	TagId tags[MAX_TAGS]; /* what each put must carry, in this order; 0 after the last */
} LeaseReply;

/*
 * Says that the blocks of the connection's last claim have all been put, and asks for more. Each
 * is to be read and put whole, never with KEEP_ROWS; one that the table has lost is left out. When
 * all are handed out, the reply waits briefly and then repeats a slower connection's claim. Once
 * the load is complete the cache has the load's stamp and every lease of the load ends: a claim
 * that was waiting gets a count of 0, and later requests get STATUS_STALE.
 */
typedef struct ClaimRequest
{
	uint32_t blocks; /* at least 1; as many as fill a few puts */
} ClaimRequest;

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
 * If the cache has tags, there follow int64_t tags[rows][tag count] from the next multiple of 8
 * bytes, and uint8_t nulls[rows], whose bit t says that tag t is null.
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
	uint64_t stamp;
	uint32_t loader_pid;   /* the backend that has held a lease longest; 0 if none does */
	uint32_t wants_reload; /* for a better codebook or spare planes, or to finish a load */
	TagId tags[MAX_TAGS];
} CacheInfo;

typedef struct DeviceInfo
{
	char name[64];
	uint64_t used_bytes;
	uint64_t limit_bytes;
	uint32_t is_gpu;
	uint32_t units; /* threads or multiprocessors */
} DeviceInfo;

typedef struct CacheFilter
{
	uint32_t database;
	uint32_t table;  /* 0 for any */
	uint32_t column; /* 0 for any */
	uint32_t unused;
	uint64_t below_stamp; /* only caches that have not reached it; 0 for all */
} CacheFilter;

typedef CacheFilter EvictRequest;

typedef struct CountersRequest
{
	uint32_t database;
	uint32_t reset; /* after replying */
} CountersRequest;

/* Over all caches of a column, since the engine started. Temporary caches are not counted. */
typedef struct ColumnCounters
{
	uint32_t table;
	uint32_t column;
	uint64_t loads;     /* completed, reloads included */
	uint64_t evictions; /* for lack of memory */
} ColumnCounters;

#endif
