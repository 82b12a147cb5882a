/*
 * Each root has a list of the exclusions in its tree, and one table says whether a root has a given
 * one. A join looks through the shorter list and moves it, so an entry moves at most log n times.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"

#include "identify/forest.h"
#include "join/row_store.h"

#define LIST_END 0

typedef struct ExclusionLink
{
	uint32 exclusion;
	uint32 face;
	uint32 next;
} ExclusionLink;

typedef struct TreeExclusion
{
	uint64 key; /* the root and the exclusion */
	uint32 face;
	char status;
} TreeExclusion;

#define SH_PREFIX excluded
#define SH_ELEMENT_TYPE TreeExclusion
#define SH_KEY_TYPE uint64
#define SH_KEY key
#define SH_HASH_KEY(table, key) murmurhash32(murmurhash32((key) >> 32) + (uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct TreeNode
{
	uint32 parent;

	/* Of a root. */
	uint32 label;
	uint32 first_link;
	uint32 link_count;
} TreeNode;

struct Forest
{
	TreeNode *nodes;
	ExclusionLink *links; /* the one at LIST_END is unused */
	uint32 link_count;
	excluded_hash *excluded;
};

Forest *
forest_create(uint32 faces)
{
	Forest *forest = palloc(sizeof *forest);

	*forest = (Forest){MemoryContextAllocHuge(CurrentMemoryContext, faces * sizeof(TreeNode)),
	                   grow_array(NULL, 0, sizeof(ExclusionLink)), 1,
	                   excluded_create(CurrentMemoryContext, 0, NULL)};
	for (uint32 i = 0; i < faces; i++)
		forest->nodes[i] = (TreeNode){i};
	return forest;
}

uint32
forest_root(Forest *forest, uint32 face)
{
	TreeNode *nodes = forest->nodes;

	while (nodes[face].parent != face)
		face = nodes[face].parent = nodes[nodes[face].parent].parent;
	return face;
}

uint32
forest_label(Forest *forest, uint32 face)
{
	return forest->nodes[forest_root(forest, face)].label;
}

void
forest_set_label(Forest *forest, uint32 face, uint32 label)
{
	Assert(forest_label(forest, face) == 0);
	forest->nodes[forest_root(forest, face)].label = label;
}

static uint64
tree_key(uint32 root, uint32 exclusion)
{
	return (uint64) root << 32 | exclusion;
}

static bool
add_link(Forest *forest, uint32 root, uint32 number)
{
	ExclusionLink *link = &forest->links[number];
	TreeNode *node = &forest->nodes[root];
	bool found;

	excluded_insert(forest->excluded, tree_key(root, link->exclusion), &found)->face = link->face;
	if (found)
		return false;
	link->next = node->first_link;
	node->first_link = number;
	node->link_count++;
	return true;
}

bool
forest_exclude(Forest *forest, uint32 face, uint32 exclusion)
{
	Assert(forest->nodes[face].parent == face);
	forest->links = grow_array(forest->links, forest->link_count, sizeof(ExclusionLink));
	forest->links[forest->link_count] = (ExclusionLink){exclusion, face};
	return add_link(forest, face, forest->link_count++);
}

/* Many pairs may try the same two trees, so the link that is found moves to the front. */
static bool
find_obstacle(Forest *forest, TreeNode *tree, uint32 other_root, Exclusion *obstacle)
{
	for (uint32 *place = &tree->first_link; *place != LIST_END; place = &forest->links[*place].next)
	{
		uint32 number = *place;
		ExclusionLink *link = &forest->links[number];
		const TreeExclusion *other =
			excluded_lookup(forest->excluded, tree_key(other_root, link->exclusion));

		CHECK_FOR_INTERRUPTS();
		if (!other)
			continue;
		*obstacle = (Exclusion){link->exclusion,
		                        {Min(link->face, other->face), Max(link->face, other->face)}};
		*place = link->next;
		link->next = tree->first_link;
		tree->first_link = number;
		return true;
	}
	return false;
}

bool
forest_join(Forest *forest, uint32 a, uint32 b, Exclusion *obstacle)
{
	a = forest_root(forest, a);
	b = forest_root(forest, b);

	bool keeps_a = forest->nodes[a].link_count >= forest->nodes[b].link_count;
	uint32 root = keeps_a ? a : b, absorbed = keeps_a ? b : a;
	TreeNode *kept = &forest->nodes[root], *lost = &forest->nodes[absorbed];

	if (a == b)
		return true;
	if ((kept->label && lost->label && kept->label != lost->label) ||
	    find_obstacle(forest, lost, root, obstacle))
		return false;
	for (uint32 number = lost->first_link, next; number != LIST_END; number = next)
	{
		next = forest->links[number].next;
		excluded_delete(forest->excluded, tree_key(absorbed, forest->links[number].exclusion));
		(void) add_link(forest, root, number);
	}
	kept->label = Max(kept->label, lost->label);
	lost->parent = root;
	return true;
}
