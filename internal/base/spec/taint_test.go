package spec_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestParseTaints(t *testing.T) {
	got, err := spec.ParseTaints([]string{"a=1:NoSchedule", "example.com/b:noexecute", "c-", "d:PreferNoSchedule-", "e=1:NoSchedule-"})
	want := parse(t, `{"taintNode":{
		"add":[{"key":"a","value":"1","effect":"NoSchedule"},{"key":"example.com/b","effect":"NoExecute"}],
		"remove":[{"key":"c"},{"key":"d","effect":"PreferNoSchedule"},{"key":"e","value":"1","effect":"NoSchedule"}]}}`).GetTaintNode()
	if err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestParseTaintsSaysWhatIsWrong(t *testing.T) {
	for args, want := range map[string]string{
		"":                          "needs a taint",
		"a=1":                       "has no effect",
		"a:-":                       "has no effect",
		"a:Sometimes":               "the effect",
		"=1:NoSchedule":             "the key",
		"a=b=c:NoSchedule":          "the value",
		"a:NoSchedule a:NoSchedule": "added twice",
	} {
		if _, err := spec.ParseTaints(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", args, want, err)
		}
	}
}

func FuzzParseTaints(f *testing.F) {
	for _, seed := range []string{"a=1:NoSchedule", "a-", "a:noexecute-", "-", "a=:NoSchedule", "a::", "\xff:NoSchedule"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		change, err := spec.ParseTaints([]string{arg})
		if err != nil {
			return
		}
		if err := spec.Validate(&sluicev1.ActionSpec{NodeName: "n", Kind: &sluicev1.ActionSpec_TaintNode{TaintNode: change}}); err != nil {
			t.Fatalf("%q was parsed into an invalid spec: %v", arg, err)
		}
		if removes := len(change.GetRemove()) == 1; removes != strings.HasSuffix(arg, "-") {
			t.Fatalf("%q was parsed as %v", arg, change)
		}
	})
}
