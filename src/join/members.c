#include "postgres.h"

#include "catalog/pg_type.h"

#include "join/members.h"

Members *
members_create(JoinSide side, Metric metric, bool makes_groups)
{
	Members *members = palloc(sizeof *members);

	*members = (Members){.store = store_create(side.spec),
	                     .side = side,
	                     .metric = metric,
	                     .context = CurrentMemoryContext};
	if (makes_groups && side.within != NO_GROUPS)
	{
		members->by_group = sorter_begin(maintenance_work_mem, false);
		sorter_declare_outputs(members->by_group, side.spec, side.within, side.within + 1);
		sorter_declare(members->by_group, INT8OID);
	}
	return members;
}

void
members_close(Members *members)
{
	Assert(!members->listing || members->is_read);
	if (members->by_group)
		sorter_end(members->by_group);
	store_close(members->store);
}

const ListedRow *
members_next(Members *members)
{
	if (members->is_read)
		return NULL;

	MemoryContext caller = MemoryContextSwitchTo(members->context);
	int within = members->side.within;

	if (!members->listing)
		members->listing = listing_begin(members->store, members->metric, true);

	const ListedRow *row = listing_next(members->listing);
	bool is_member =
		row && row->has_distance && (within == NO_GROUPS || !row->outputs[within].isnull);

	members->is_read = !row;
	if (is_member && members->by_group)
	{
		sorter_fill(members->by_group, &row->outputs[within], 1);
		sorter_add(members->by_group, UInt64GetDatum(row->serial));
	}
	else if (is_member)
		serials_add(&members->serials, row->serial);
	MemoryContextSwitchTo(caller);
	return row;
}

static void
end_group(Members *members)
{
	members->group_ends = grow_array(members->group_ends, members->group_count, sizeof(uint32));
	members->group_ends[members->group_count++] = members->serials.count;
}

void
members_list(Members *members, uint64 lowest)
{
	MemoryContext caller = MemoryContextSwitchTo(members->context);
	Serials *serials = &members->serials;
	uint32 kept = 0;

	while (members_next(members))
		;
	for (uint32 i = 0; i < serials->count; i++)
		if (serials->items[i] >= lowest)
			serials->items[kept++] = serials->items[i];
	serials->count = kept;
	if (members->by_group)
	{
		sorter_rewind(members->by_group);
		for (const NullableDatum *row; (row = sorter_next(members->by_group));)
		{
			if (sorter_starts_group(members->by_group))
				end_group(members);
			if (DatumGetUInt64(row[1].value) >= lowest)
				serials_add(serials, DatumGetUInt64(row[1].value));
		}
		sorter_end(members->by_group);
		members->by_group = NULL;
	}
	end_group(members);
	MemoryContextSwitchTo(caller);
}
