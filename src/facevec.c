/* The module's entry point. */
#include "postgres.h"

#include "fmgr.h"

#include "admin/prewarm.h"
#include "plan/planner.h"
#include "privacy.h"
#include "settings.h"
#include "target/gallery_lock.h"
#include "target/gallery_type.h"
#include "type/statistics.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	define_settings();
	install_log_filter();
	install_gallery_hook();
	keep_gallery_type_through_upgrade();
	install_statistics_guard();
	install_planner_hooks();
	prewarm_at_server_start();
}
