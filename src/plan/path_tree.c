#include "postgres.h"

#include "plan/path_tree.h"

Path *
first_input(Path *path)
{
	switch (nodeTag(path))
	{
		case T_SubqueryScanPath:
			return ((SubqueryScanPath *) path)->subpath;
		case T_LimitPath:
			return ((LimitPath *) path)->subpath;
		case T_ProjectionPath:
			return ((ProjectionPath *) path)->subpath;
		case T_SortPath:
		case T_IncrementalSortPath:
			return ((SortPath *) path)->subpath;
		case T_AggPath:
			return ((AggPath *) path)->subpath;
		case T_MemoizePath:
			return ((MemoizePath *) path)->subpath;
		case T_UpperUniquePath:
			return ((UpperUniquePath *) path)->subpath;
		case T_CustomPath:
			return ((CustomPath *) path)->custom_paths
			           ? linitial(((CustomPath *) path)->custom_paths)
			           : NULL;
		case T_NestPath:
			return ((JoinPath *) path)->outerjoinpath;
		default:
			return NULL;
	}
}

CustomPath *
path_over(Path *input, const CustomPathMethods *methods)
{
	CustomPath *path = makeNode(CustomPath);

	path->path = *input;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->path.parallel_aware = false;
	path->custom_paths = list_make1(input);
	path->methods = methods;
	return path;
}
