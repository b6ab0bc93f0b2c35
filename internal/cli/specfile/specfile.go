// Package specfile reads the files of `sluice apply`: action specs, in YAML or JSON.
//
// It walks the protobuf schema itself, and not through protojson, so that an
// error can name its line and people can write 10m and force-delete.
package specfile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/yamlfile"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// limits leave 100 nodes and 3 KiB of text for each of the 10,000 actions that may wait in a cluster.
var limits = yamlfile.Limits{Nodes: 1_000_000, TextMiB: 32}

// Parse returns a valid request for each action in a file, in order. Each
// document is an ActionSpec, a whole CreateActionRequest, or a list of either.
func Parse(data []byte) ([]*sluicev1.CreateActionRequest, error) {
	documents, err := yamlfile.Documents(data, limits)
	if err != nil {
		return nil, err
	}
	var requests []*sluicev1.CreateActionRequest
	for _, document := range documents {
		for _, item := range document.Items() {
			request, err := parseAction(item)
			if err != nil {
				return nil, err
			}
			requests = append(requests, request)
		}
	}
	if len(requests) == 0 {
		return nil, errors.New("it holds no actions")
	}
	return requests, nil
}

// sources remembers where each field was written, by its path as spec.FieldError spells it.
type sources map[string]yamlfile.Value

func parseAction(item yamlfile.Value) (*sluicev1.CreateActionRequest, error) {
	request := &sluicev1.CreateActionRequest{Spec: &sluicev1.ActionSpec{}}
	message, prefix := request.GetSpec().ProtoReflect(), "spec."
	if item.Has("spec") {
		message, prefix = request.ProtoReflect(), ""
	} else if item.Has("labels") {
		return nil, item.Errorf("an action's labels go beside its spec, so put the other keys under \"spec:\"; a node's labels go under \"labelNode:\"")
	}
	seen := sources{}
	if err := seen.fill(message, prefix, item); err != nil {
		return nil, err
	}
	if ttl := request.GetTtl(); ttl != nil && ttl.AsDuration() == 0 {
		return nil, seen["ttl"].Errorf("must not be zero")
	}
	if err := spec.Validate(request.GetSpec()); err != nil {
		return nil, seen.locate(err, "spec.", item)
	}
	if err := spec.ValidateLabels("labels", request.GetLabels()); err != nil {
		return nil, seen.locate(err, "", item)
	}
	return request, nil
}

// locate gives a validation error the line of its field or, if that was not written, of the action.
func (s sources) locate(err error, prefix string, item yamlfile.Value) error {
	if bad, ok := errors.AsType[*spec.FieldError](err); ok {
		if source, written := s[prefix+bad.Field]; written {
			return source.Errorf("%s", bad.Problem)
		}
	}
	return item.Errorf("%w", err)
}

func (s sources) fill(message protoreflect.Message, prefix string, mapping yamlfile.Value) error {
	schema := message.Descriptor().Fields()
	names := make([]string, schema.Len())
	for i := range names {
		names[i] = schema.Get(i).JSONName()
	}
	fields, err := mapping.Fields(names)
	if err != nil {
		return err
	}
	for _, field := range fields {
		// Programs write null for "unset". A blank may be a template's empty variable, so it is not skipped.
		if field.IsNull() && !field.IsBlank() {
			continue
		}
		if err := s.set(message, schema.ByJSONName(field.Key), prefix, field.Value); err != nil {
			return err
		}
	}
	return nil
}

func (s sources) set(message protoreflect.Message, field protoreflect.FieldDescriptor, prefix string, source yamlfile.Value) error {
	if oneof := field.ContainingOneof(); oneof != nil && message.WhichOneof(oneof) != nil {
		return source.Errorf("an action has one kind, and this one is already %s; start the next after a line of ---",
			message.WhichOneof(oneof).JSONName())
	}
	path := prefix + string(field.Name())
	if field.IsMap() {
		return s.fillMap(message.Mutable(field).Map(), path, source)
	}
	if !field.IsList() {
		value, err := s.read(field, message.NewField(field), path, source)
		if err == nil {
			message.Set(field, value)
		}
		return err
	}
	if source.IsBlank() {
		return source.Errorf("the list is missing; write [] for none")
	}
	s[path] = source
	list := message.Mutable(field).List()
	for i, item := range source.Items() {
		value, err := s.read(field, list.NewElement(), fmt.Sprintf("%s[%d]", path, i), item)
		if err != nil {
			return err
		}
		list.Append(value)
	}
	return nil
}

// fillMap reads one of the API's maps, which hold only text.
func (s sources) fillMap(entries protoreflect.Map, path string, mapping yamlfile.Value) error {
	s[path] = mapping
	fields, err := mapping.Entries()
	if err != nil {
		return err
	}
	for _, field := range fields {
		s[path+"["+field.Key+"]"] = field.Value
		text, err := field.Text()
		if err != nil {
			return err
		}
		entries.Set(protoreflect.ValueOfString(field.Key).MapKey(), protoreflect.ValueOfString(text))
	}
	return nil
}

// read converts one value. For a message, it fills in the empty one given.
func (s sources) read(field protoreflect.FieldDescriptor, empty protoreflect.Value, path string, source yamlfile.Value) (protoreflect.Value, error) {
	s[path] = source
	switch field.Kind() {
	case protoreflect.StringKind:
		text, err := source.Text()
		return protoreflect.ValueOfString(text), err
	case protoreflect.BoolKind:
		on, err := source.Bool()
		return protoreflect.ValueOfBool(on), err
	case protoreflect.Int32Kind:
		count, err := source.Count()
		if count > math.MaxInt32 {
			err = source.Errorf("%d is too large", count)
		}
		return protoreflect.ValueOfInt32(int32(count)), err
	case protoreflect.Fixed64Kind:
		text, err := source.Text()
		number, notNumber := strconv.ParseUint(text, 10, 64)
		if err == nil && notNumber != nil {
			err = source.Errorf("expected a whole number, zero or more, that fits in 64 bits")
		}
		return protoreflect.ValueOfUint64(number), err
	case protoreflect.EnumKind:
		number, err := readEnum(field.Enum(), source)
		return protoreflect.ValueOfEnum(number), err
	case protoreflect.MessageKind:
		if _, ok := empty.Message().Interface().(*durationpb.Duration); ok {
			duration, err := source.Duration()
			return protoreflect.ValueOfMessage(durationpb.New(duration).ProtoReflect()), err
		}
		if source.IsBlank() {
			return empty, nil // "drainNode:" asks for a drain with the defaults.
		}
		return empty, s.fill(empty.Message(), path+".", source)
	default:
		return empty, source.Errorf("a %s cannot be set from a file", field.Kind())
	}
}

// readEnum accepts FALLBACK_FORCE_DELETE, force-delete as on the command line, and the value's number.
func readEnum(enum protoreflect.EnumDescriptor, source yamlfile.Value) (protoreflect.EnumNumber, error) {
	text, err := source.Text()
	if err != nil {
		return 0, err
	}
	var short []string
	prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
	for i := range enum.Values().Len() {
		value := enum.Values().Get(i)
		if strings.EqualFold(text, string(value.Name())) || text == strconv.Itoa(int(value.Number())) {
			return value.Number(), nil
		}
		name := strings.TrimPrefix(string(value.Name()), prefix)
		short = append(short, strings.ToLower(strings.ReplaceAll(name, "_", "-")))
	}
	name, err := source.OneOf(short[1:]) // The first is UNSPECIFIED.
	if err != nil {
		return 0, err
	}
	return enum.Values().Get(slices.Index(short, name)).Number(), nil
}
