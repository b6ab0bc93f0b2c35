package plan_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
)

func TestWhenACriticalPodStopsWaitingForTheOrdinaryWave(t *testing.T) {
	const s, never = time.Second, -1
	pod := func(name string, edit func(*model.Pod)) *model.Pod {
		p := &model.Pod{Name: name, UID: types.UID(name), Ready: true, Labels: labels.Set{"app": name}}
		if edit != nil {
			edit(p)
		}
		return p
	}
	ordered := func(order int) func(*model.Pod) { return func(p *model.Pod) { p.Order, p.ExplicitOrder = order, true } }
	storage, client := pod("storage", nil), pod("client", func(p *model.Pod) { p.Order = 1000 })
	pdbs := []model.PDB{{Name: "b", Selector: labels.SelectorFromSet(storage.Labels), Healthy: 1, Desired: 1, Expected: 1}}
	degraded := pod("degraded", nil)
	pdbs = append(pdbs, model.PDB{Name: "c", Selector: labels.SelectorFromSet(degraded.Labels), Healthy: 2, Desired: 2, Expected: 3})

	for name, c := range map[string]struct {
		timeout, resumedAt time.Duration
		pods               []*model.Pod
		want               time.Duration
	}{
		"after 30 s":                         {600 * s, 0, []*model.Pod{storage, client}, 30 * s},
		"after a quarter of a short timeout": {20 * s, 0, []*model.Pod{storage, client}, 5 * s},
		"in time when it resumes late":       {600 * s, 600 * s, []*model.Pod{storage, client}, 607500 * time.Millisecond},
		"30 s after the last pod that only waited has become blocked": {600 * s, 0, []*model.Pod{
			storage, client, pod("slow", func(p *model.Pod) { p.DueBy, p.Grace = epoch.Add(60*s), 60*s }),
		}, 120 * s},
		"if the PDB is short of a pod that the drain did not take": {600 * s, 0, []*model.Pod{degraded, client}, 30 * s},
		"not while a pod asks to be waited for":                    {600 * s, 0, []*model.Pod{storage, client, pod("job", func(p *model.Pod) { p.OptOut.Key = "wait" })}, never},
		"not if its own order is explicit":                         {600 * s, 0, []*model.Pod{storage, pod("client", ordered(1000))}, never},
		"not if the blocked pod's is":                              {600 * s, 0, []*model.Pod{pod("storage", ordered(0)), client}, never},
		"not past an explicit wave in between":                     {600 * s, 0, []*model.Pod{storage, pod("cache", ordered(5)), client}, never},
		"whatever comes after it":                                  {600 * s, 0, []*model.Pod{storage, client, pod("last", ordered(2000))}, 30 * s},
	} {
		now, got := epoch.Add(c.resumedAt), time.Duration(never)
		drain := plan.New(plan.Options{EvictionTimeout: c.timeout}, epoch, now, nil)
		drain.Observe(c.pods, now)
		for got == never {
			p := drain.Next(func(string) []model.PDB { return pdbs }, now)
			if drain.Adopt(p, now); p.Phase == plan.Failed {
				break
			}
			for _, step := range p.Steps {
				if step.Pod.Name == "client" {
					got = now.Sub(epoch)
				}
				drain.Sent(step, now)
				drain.Answered(step, plan.Answer{Kind: model.PDBRefused}, now)
			}
			if len(p.Steps) == 0 {
				now = p.Wake
			}
		}
		if got != c.want {
			t.Errorf("%s: evicted at %s, want %s", name, got, c.want)
		}
	}
}
