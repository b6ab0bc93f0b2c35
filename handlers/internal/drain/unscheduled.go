package drain

import "github.com/sluice/sluice/handlers/internal/workload"

// Unscheduled is the drains' watch on pods that have no node, for the policy to share.
func (d *Drainer) Unscheduled() *workload.Unscheduled { return d.unscheduled }
