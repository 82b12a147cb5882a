#include "postgres.h"

#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "identify/gallery.h"
#include "target/columns.h"

Gallery
gallery_open(FunctionCallInfo fcinfo, int metric, bool has_threshold)
{
	Gallery gallery = {
		.metric_name = text_argument(fcinfo, metric),
		.column = text_argument(fcinfo, metric + 1),
		.filter = has_argument(fcinfo, metric + 2) ? jsonb_argument(fcinfo, metric + 2) : NULL,
	};

	gallery.target = target_open(relation_argument(fcinfo, 0), gallery.column,
	                             is_hash_metric(gallery.metric_name));
	gallery.metric = target_metric(gallery.target, gallery.metric_name, has_threshold);
	return gallery;
}

Target *
gallery_open_other(const Gallery *gallery, Oid relid, const char *column)
{
	Target *other = target_open(relid, column, gallery->metric == METRIC_HAMMING);

	(void) target_metric(other, metric_name(gallery->metric), false); /* for its error */
	return other;
}

/* A column that neither has stays in, for filter_parse() to name. */
static Jsonb *
share_of_filter(Jsonb *filter, const Target *own, const Target *other)
{
	if (!filter || !other || !JB_ROOT_IS_OBJECT(filter))
		return filter;

	JsonbIterator *iterator = JsonbIteratorInit(&filter->root);
	JsonbIteratorToken token;
	JsonbValue key;

	while ((token = JsonbIteratorNext(&iterator, &key, true)) != WJB_DONE)
	{
		char *name = token == WJB_KEY ? pnstrdup(key.val.string.val, key.val.string.len) : NULL;

		if (name && !lookup_column(own->spec.relation, name) &&
		    lookup_column(other->spec.relation, name))
			filter = DatumGetJsonbP(DirectFunctionCall2(jsonb_delete, JsonbPGetDatum(filter),
			                                            CStringGetTextDatum(name)));
	}
	return filter;
}

void
gallery_prepare(const Gallery *gallery, Target *other)
{
	target_filter(gallery->target, share_of_filter(gallery->filter, gallery->target, other));
	target_prepare(gallery->target, GetActiveSnapshot());
	if (!other)
		return;
	target_filter(other, share_of_filter(gallery->filter, other, gallery->target));
	target_prepare(other, GetActiveSnapshot());
}

double
max_distance_argument(FunctionCallInfo fcinfo, int n)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		        errmsg("max_distance must not be null"),
		        errhint("face_threshold() finds one from labelled faces."));
	return threshold_argument(fcinfo, n);
}
