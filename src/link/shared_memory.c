/*
 * The server keeps some spare bytes in its fixed shared memory. A few of them point to a dynamic
 * area, which holds everything else.
 */
#include "postgres.h"

#include "storage/shmem.h"
#include "utils/memutils.h"

#include "link/shared_memory.h"

typedef struct Root
{
	int tranche;
	bool has_area;
	dsa_handle area;
	dsa_pointer parts[SHARED_PART_COUNT];
} Root;

static Root *root;
static dsa_area *area;

static void
attach_area(void)
{
	bool found;

	root = ShmemInitStruct("facevec 1.1", sizeof(Root), &found);
	if (!found)
		*root = (Root){.tranche = LWLockNewTrancheId()};
	LWLockRegisterTranche(root->tranche, "Facevec");
	area = root->has_area ? dsa_attach(root->area) : dsa_create(root->tranche);
	dsa_pin_mapping(area);
	if (root->has_area)
		return;
	dsa_pin(area);
	root->area = dsa_get_handle(area);
	root->has_area = true;
}

void *
shared_part(SharedPart part, size_t size, void (*set_up)(void *memory))
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	if (!area)
		attach_area();
	if (!DsaPointerIsValid(root->parts[part]))
	{
		dsa_pointer memory = dsa_allocate0(area, size);

		set_up(dsa_get_address(area, memory));
		root->parts[part] = memory;
	}
	LWLockRelease(AddinShmemInitLock);
	MemoryContextSwitchTo(caller);
	return dsa_get_address(area, root->parts[part]);
}

void
shared_lock_create(LWLock *lock)
{
	LWLockInitialize(lock, root->tranche);
}

static dshash_parameters
describe_table(size_t key_size, size_t entry_size)
{
	return (dshash_parameters)
	{
		.key_size = key_size, .entry_size = entry_size, .compare_function = dshash_memcmp,
		.hash_function = dshash_memhash,
#if PG_VERSION_NUM >= 170000
		.copy_function = dshash_memcpy,
#endif
		.tranche_id = root->tranche,
	};
}

SharedTable
shared_table_create(size_t key_size, size_t entry_size)
{
	dshash_parameters parameters = describe_table(key_size, entry_size);
	dshash_table *table = dshash_create(area, &parameters, NULL);
	SharedTable shared = {dshash_get_hash_table_handle(table)};

	dshash_detach(table);
	return shared;
}

dshash_table *
shared_table_attach(SharedTable table, size_t key_size, size_t entry_size)
{
	dshash_parameters parameters = describe_table(key_size, entry_size);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	dshash_table *attached = dshash_attach(area, &parameters, table.handle, NULL);

	MemoryContextSwitchTo(caller);
	return attached;
}
