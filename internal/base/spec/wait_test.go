package spec_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/spec"
)

func TestWaitsForChangesAndWorkloadsAreValidated(t *testing.T) {
	const web = `{"namespace":"a","kind":"Deployment","name":"web","selector":"app=web","readyWanted":2}`
	workloads := func(list string) string {
		return `{"nodeName":"n","waitForNodes":{"condition":5,"workloads":[` + list + `]}}`
	}
	edited := func(from, to string) string { return workloads(strings.Replace(web, from, to, 1)) }
	known := func(count int) string {
		return `{"waitForNodes":{"condition":4,"nodeSelector":"a","known":[` + strings.Repeat("1,", count-1) + `1]}}`
	}
	large := strings.Replace(web, "app=web", strings.Repeat("a,", 1000)+"a", 1)
	for _, c := range []struct{ text, field string }{
		{known(spec.MaxKnown), ""},
		{workloads(""), ""},
		{workloads(web + `,{"nodeName":"n"}`), ""},
		{known(spec.MaxKnown + 1), "known"},
		{`{"nodeName":"n","waitForNodes":{"condition":4}}`, "node_selector"},
		{`{"waitForNodes":{"condition":5,"nodeSelector":"a"}}`, "node_selector"},
		{`{"nodeName":"n","waitForNodes":{"condition":1,"known":[1]}}`, "known"},
		{`{"nodeName":"n","waitForNodes":{"condition":1,"workloads":[` + web + `]}}`, "workloads"},
		{workloads(strings.Repeat(web+",", spec.MaxWorkloads) + web), "workloads"},
		{workloads(strings.Repeat(large+",", 300) + web), "workloads"},
		{edited(`"a"`, `""`), "workloads[0].namespace"},
		{edited(`Deployment`, ``), "workloads[0].kind"},
		{edited(`"web"`, `"web/scale"`), "workloads[0].name"},
		{edited(`app=web`, `app in`), "workloads[0].selector"},
		{edited(`2`, `-1`), "workloads[0].ready_wanted"},
	} {
		err := spec.Validate(parse(t, c.text))
		if bad, named := errors.AsType[*spec.FieldError](err); c.field == "" && err != nil || c.field != "" && (!named || bad.Field != "wait_for_nodes."+c.field) {
			t.Errorf("%.120s: want an error about %q, got %v", c.text, c.field, err)
		}
	}
}
