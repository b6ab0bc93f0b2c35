package gateway

import (
	_ "embed" // For the routes.
	"fmt"
	"net/http"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

//go:embed routes.yaml
var routesFile []byte

// Route is one way to call an RPC.
type Route struct {
	// Method is GET, POST or DELETE. Only a POST has a body, and only the others have a query.
	Method string
	// Path names fields of the request in braces, as in "/v1/actions/{id}:cancel".
	Path string
	RPC  protoreflect.MethodDescriptor
}

func (r Route) String() string { return r.Method + " " + r.Path }

// rule is the part of google.api.HttpRule that routes.yaml uses.
type rule struct {
	Selector          protoreflect.FullName
	Get, Post, Delete string
	Body              string
	More              []rule `yaml:"additional_bindings"`
}

// Routes returns every route, in the order of routes.yaml.
func Routes() ([]Route, error) {
	var file struct{ HTTP struct{ Rules []rule } }
	if err := yaml.Unmarshal(routesFile, &file); err != nil {
		return nil, fmt.Errorf("routes.yaml: %w", err)
	}
	var routes []Route
	for _, first := range file.HTTP.Rules {
		found, _ := protoregistry.GlobalFiles.FindDescriptorByName(first.Selector)
		rpc, ok := found.(protoreflect.MethodDescriptor)
		if !ok {
			return nil, fmt.Errorf("routes.yaml: %s is not an RPC", first.Selector)
		}
		for _, r := range append([]rule{first}, first.More...) {
			switch {
			case r.Get != "":
				routes = append(routes, Route{http.MethodGet, r.Get, rpc})
			case r.Delete != "":
				routes = append(routes, Route{http.MethodDelete, r.Delete, rpc})
			case r.Post != "" && r.Body == "*":
				routes = append(routes, Route{http.MethodPost, r.Post, rpc})
			default:
				return nil, fmt.Errorf(`routes.yaml: %s needs a get, a delete, or a post with body: "*"`, first.Selector)
			}
		}
	}
	return routes, nil
}
