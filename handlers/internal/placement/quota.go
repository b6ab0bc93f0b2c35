package placement

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// AdmitToQuotas counts a new pod against its namespace's ResourceQuotas, or says which of them refuses it.
func (c *Cluster) AdmitToQuotas(pod snapshot.Pod) (refusal string) {
	use := &pod.Needs.Quota
	for _, q := range c.details.Quotas[pod.Namespace] {
		if !q.Covers(use) {
			continue
		}
		for i, hard := range q.Hard {
			used, wanted := q.Used[i].Amount+c.charged[q].Of(hard.Name), use.Amounts.Of(hard.Name)
			switch {
			case slices.Contains(use.Unset, hard.Name):
				return fmt.Sprintf("ResourceQuota %s would refuse its replacement, which sets no %s, unless a LimitRange does", q.Name, hard.Name)
			case wanted > 0 && used+wanted > hard.Amount:
				c.Contested = true
				return fmt.Sprintf("ResourceQuota %s would refuse its replacement: too little of %s is left", q.Name, hard.Name)
			}
		}
	}
	c.chargeQuotas(pod, 1)
	return ""
}

func (c *Cluster) chargeQuotas(pod snapshot.Pod, sign int64) {
	for _, q := range c.details.Quotas[pod.Namespace] {
		if q.Covers(&pod.Needs.Quota) {
			amounts := slices.Clone(pod.Needs.Quota.Amounts)
			for i := range amounts {
				amounts[i].Amount *= sign
			}
			c.charged[q] = c.charged[q].Plus(amounts)
		}
	}
}
