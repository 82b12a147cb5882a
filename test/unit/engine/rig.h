/* An engine on a thread of this process, and a client that talks to it as a backend would. */
#ifndef FACEVEC_TEST_RIG_H
#define FACEVEC_TEST_RIG_H

#include <stdio.h>
#include <stdlib.h>

#include "common/channel.h"
#include "common/engine_protocol.h"
#include "common/service/service.h"

/* Row i of a table is in block i / BLOCK_TUPLES. */
#define BLOCK_TUPLES 8
#define ROW_ID(i) ((RowId) ((i) / BLOCK_TUPLES) << 16 | ((i) % BLOCK_TUPLES + 1))
#define ROW_INDEX(id) (((id) >> 16) * BLOCK_TUPLES + (id) % 0x10000 - 1)
#define BLOCKS_OF(rows) (((rows) + BLOCK_TUPLES - 1) / BLOCK_TUPLES)

/* Printed when a check fails. */
extern char rig_case[256];

#define CHECK(condition)                                                                           \
	((condition) ? (void) 0                                                                        \
	             : (printf("%s:%d: %s failed\n%s\n", __FILE__, __LINE__, #condition, rig_case),    \
	                fflush(stdout), _Exit(EXIT_FAILURE)))

/* One logical device on the first card for each of `gpus`, and generous limits. */
extern ServiceSettings rig_settings(int gpus);

/* Has a GPU treat small caches as it does large ones: it gives them layers, and may defer. */
extern void rig_scale_down(bool defers);

extern void rig_start(ServiceSettings settings);
extern void rig_stop(void);

/* Like rig_stop(), but a device may have failed, and then it returns false. */
extern bool rig_join(void);

extern Channel rig_connect(void);
extern void rig_send(Channel *channel, Operation operation, const void *body, size_t length);
extern Message rig_receive(Channel *channel);
extern Status rig_call(Channel *channel, Operation operation, const void *body, size_t length);

typedef struct RigTags
{
	TagId ids[MAX_TAGS];   /* 0 after the last */
	const int64_t *values; /* [rows][tag count] */
	const uint8_t *nulls;
	uint32_t family;
} RigTags;

/* Rows as a backend would send them. They fill whole blocks, but for the last. */
typedef struct RigRows
{
	size_t first;
	size_t count;
	const void *values; /* from row `first` on, as are the tags; NULL empties the blocks */
	RigTags tags;
	uint64_t hash;     /* of each block; 0 for a new one every time */
	uint32_t oddities; /* of each block, even if it is emptied */
} RigRows;

/* Writes a put at `at` in the channel's buffer, and returns where it ends. */
extern size_t rig_write_put(Channel *channel, size_t at, Shape shape, RigRows rows);

/* Starts a sweep as role 1, who owns the table. */
extern SweepRequest rig_sweep_request(CacheKey key, uint64_t stamp, size_t table_rows);

/* These leave the reply in the channel's buffer. A sweep's step marks the rows' blocks as done. */
extern Status rig_sweep(Channel *channel, SweepRequest request, RigRows rows);
extern Status rig_patch(Channel *channel, PatchRequest request, RigRows rows);

/* Starts the sweep, and puts the blocks that it hands out until it ends. */
extern Status rig_sweep_all(Channel *channel, SweepRequest request, RigRows rows);

extern Status rig_load(Channel *channel, CacheKey key, uint64_t stamp, const void *values,
                       size_t rows);
extern Status rig_load_tagged(Channel *channel, CacheKey key, uint64_t stamp, const void *values,
                              size_t rows, RigTags tags);

/* A sweep in three steps, for rows that are not in memory at once. Blocks not put stay. */
extern Status rig_begin_sweep(Channel *channel, CacheKey key, uint64_t stamp, size_t table_rows);
extern Status rig_put(Channel *channel, Shape shape, size_t first, const void *values,
                      size_t count);
extern Status rig_end_sweep(Channel *channel, uint64_t stamp, size_t table_rows);

/* A search of one whole cache. */
typedef struct RigSearch
{
	CacheKey key;
	uint64_t stamp;
	uint64_t want;
	double max_distance;
	uint32_t metric;
	uint32_t probes;
} RigSearch;

/* Points into the channel's buffer. A reply that names stale caches counts as STATUS_STALE. */
typedef struct RigAnswer
{
	Status status;
	SearchReply reply;
	const ProbeAnswer *answers;
	const Candidate *candidates;
} RigAnswer;

extern void rig_ask_message(Channel *channel, const SearchMessage *message);
extern void rig_ask(Channel *channel, RigSearch request, const void *probes);
extern RigAnswer rig_answer(Channel *channel);
extern RigAnswer rig_search(Channel *channel, RigSearch request, const void *probes);

/* All zero if there is no cache of that table. */
extern CacheInfo rig_cache(Channel *channel, uint32_t table);

/* The same, once it has any layers that it will get. */
extern CacheInfo rig_settled_cache(Channel *channel, uint32_t table);

#endif
