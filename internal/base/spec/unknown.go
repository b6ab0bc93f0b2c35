package spec

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// findUnknown looks through m for a field or enum value that this release was not built with.
// Protobuf would drop it silently, and it may be a safeguard that the sender relies on.
func findUnknown(m protoreflect.Message, prefix string) error {
	if raw := m.GetUnknown(); len(raw) > 0 {
		number, _, _ := protowire.ConsumeTag(raw)
		return unsupported(cmp.Or(strings.TrimSuffix(prefix, "."), "spec"), fmt.Sprintf("field number %d", number))
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !m.Has(field) {
			continue
		}
		path := prefix + string(field.Name())
		if !field.IsList() {
			if err := findUnknownIn(field, m.Get(field), path); err != nil {
				return err
			}
			continue
		}
		list := m.Get(field).List()
		for j := range list.Len() {
			if err := findUnknownIn(field, list.Get(j), fmt.Sprintf("%s[%d]", path, j)); err != nil {
				return err
			}
		}
	}
	return nil
}

func findUnknownIn(field protoreflect.FieldDescriptor, value protoreflect.Value, path string) error {
	switch {
	case field.Message() != nil:
		return findUnknown(value.Message(), path+".")
	case field.Enum() != nil && field.Enum().Values().ByNumber(value.Enum()) == nil:
		return unsupported(path, fmt.Sprintf("value %d", value.Enum()))
	}
	return nil
}

func unsupported(field, what string) error {
	return &FieldError{Field: field, Problem: what + " is unknown to this release", unsupported: true}
}
