package spec

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Enum is any of the API's enums.
type Enum interface {
	protoreflect.Enum
	fmt.Stringer
}

// EnumName spells a value as metrics, logs and messages do, in lower case and without its enum's prefix:
// REASON_NO_ROOM is "no_room". A value from a later release stays a number.
func EnumName(value Enum) string {
	zero := value.Descriptor().Values().ByNumber(0).Name()
	prefix := strings.TrimSuffix(string(zero), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
