/* Offers the planner a face scan wherever a query asks an indexed column for near faces. */
#ifndef FACEVEC_PLAN_PLANNER_H
#define FACEVEC_PLAN_PLANNER_H

extern void install_planner_hooks(void);

#endif
