package spec_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestEveryKindInTheAPIHasARow(t *testing.T) {
	noKind := spec.Validate(&sluicev1.ActionSpec{NodeName: "n1"})
	fields := (&sluicev1.ActionSpec{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	var names []string
	for i := range fields.Len() {
		field, s := fields.Get(i), &sluicev1.ActionSpec{}
		s.ProtoReflect().Mutable(field)
		names = append(names, spec.Kind(s))
		if noKind == nil || !strings.Contains(noKind.Error(), string(field.Name())) {
			t.Errorf("the error for a missing kind does not offer %s: %v", field.Name(), noKind)
		}
	}
	if slices.Sort(names); !slices.Equal(names, slices.Sorted(slices.Values(spec.Kinds()))) {
		t.Errorf("the API's kinds are named %q, but the table has %q", names, spec.Kinds())
	}
	if got := spec.Kind(nil); got != "" {
		t.Errorf("no spec at all has the kind %q", got)
	}
}
