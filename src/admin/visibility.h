/* Who may see what in the views. */
#ifndef FACEVEC_ADMIN_VISIBILITY_H
#define FACEVEC_ADMIN_VISIBILITY_H

#include "mirror/statistics.h"

/* Superusers, and members of pg_read_all_stats such as pg_monitor. */
extern bool may_see_everything(void);

extern bool may_see_column(ColumnId column);

#endif
